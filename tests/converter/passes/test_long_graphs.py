import cProfile
import pstats

import pytest

from tests.converter.passes.support import graph, optimize

LINKS = {
    "no-ops": "{b} = Identity({a})",
    "scales": "{b} = Mul({a}, 1.001)",
    "concats": "{b} = Concat<axis=0>({a}, x)",
    "one region": "t{b} = Relu({a}); {b} = Add(t{b}, {a})",
    "many regions": """f{b} = Transpose<perm=[0, 3, 1, 2]>({a}); c{b} = Conv(f{b}, w[2, 2, 1, 1])
                       t{b} = Transpose<perm=[0, 2, 3, 1]>(c{b}); {b} = PRelu(t{b}, v0)""",
    "sizes": "s{b} = Shape({a}); r{b} = Reshape({a}, s{b}); {b} = Tanh(r{b})",
}


def calls(link, length):
    links = (link.format(a=f"v{n}", b=f"v{n + 1}") for n in range(length))
    start = "c = Conv(x, w[2, 2, 1, 1]); v0 = Transpose<perm=[0, 2, 3, 1]>(c)"
    model = graph("float[N, 2, 2, 2] x", ";".join([start, *links, f"y = Transpose<perm=[0, 3, 1, 2]>(v{length})"]))
    with cProfile.Profile() as profile:
        optimize(model)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_work_grows_linearly(link):
    assert calls(link, 256) < 4.4 * calls(link, 64)
