"""Attention masks without And and GatherND."""

import numpy as np
import pytest

from tests.converter.passes.support import check, graph, normal, optimised

GRID = """s = Shape(like); n = Gather(s, 0); t = Gather(s, 1); r = Range({start}, n, 1); c = Range(0, t, 1)
          r4 = Unsqueeze(r, [1, 2, 3]); c4 = Unsqueeze(c, [0, 1, 2]); both = Add(r4, c4); grid = Shape(both)
          re = Expand(r4, grid); ce = Expand(c4, grid); ru = Unsqueeze(re, [-1]); cu = Unsqueeze(ce, [-1])
          i = Concat<axis=-1>({order}); y = GatherND(x, i)"""


def left_of(sizes, like, feed, start=0, order="ru, cu"):
    model = graph(f"float[{sizes}] x, float[{like}] like", GRID.format(start=start, order=order))
    return optimised(model, {"x": normal(*feed[0]), "like": normal(*feed[1])})


@pytest.mark.parametrize("sizes", ["N, T", "2, T", "N, 3", "2, 3"])
def test_gathering_each_element_in_place_only_adds_axes(sizes):
    assert left_of(sizes, sizes, [(2, 3), (2, 3)]) == "Unsqueeze"


def test_a_batch_of_one():
    assert left_of("1, T", "1, T", [(1, 3), (1, 3)]) == "Unsqueeze"


@pytest.mark.parametrize(("sizes", "like"), [("N, L", "N, T"), ("2, 5", "2, 3")])
def test_a_shorter_grid_takes_the_first_part(sizes, like):
    assert left_of(sizes, like, [(2, 5), (2, 3)]).endswith("Gather Unsqueeze")


@pytest.mark.parametrize("sizes", ["N, N", "3, 3"])
@pytest.mark.parametrize("change", [{"start": 1}, {"order": "cu, ru"}, {"order": "cu, cu"}])
def test_other_indices_are_left_alone(sizes, change):
    assert left_of(sizes, sizes, [(3, 3), (3, 3)], **change).endswith("GatherND")


def test_two_masks_select_one_after_the_other():
    inputs = "bool[N, 1, T] a, bool[1, T, T] b"
    rng = np.random.default_rng(0)
    feed = {"a": rng.random((2, 1, 5)) < 0.5, "b": rng.random((1, 5, 5)) < 0.5}
    assert optimised(graph(inputs, "m = And(a, b); y = Where(m, 0.0, -9.0)"), feed) == "Where Where"
    check(inputs, "m = And(a, b); y = Where(m, 0.0, -9.0); y1 = Not(m)")
