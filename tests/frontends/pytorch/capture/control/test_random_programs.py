"""Small random programs with nested branches and loops, against eager PyTorch on inputs that take different paths."""

import importlib.util
import random

import pytest
import torch

from converter import convert
from tests.frontends.pytorch.modules import Function, assert_same_answers

START = """
import torch

def halved(t):
    if t.abs().max() > 1.5:
        return t / 2
    return t + 0.25

def program(x):
    a, b, total = x.clone(), x.cos(), torch.zeros(3)
    n, kept, table = 0, [x.sum(0)], {"last": x.mean(0), "count": 0}
"""
RESULT = 'return a + 0, b + 0, total + table["last"], torch.stack(kept), torch.tensor([n, table["count"], len(kept)])'
STATEMENTS = [
    "a = (a + b).sin()", "b = b * 0.5 - a.mean()", "a, b = b * 1, a.tanh()", "a = halved(a)", "n += 1",
    "n = n * 2 % 7 + a.size(0)", "total += a.sum(0).tanh()", "total[1] = b.max()", "total[:2].mul_(0.5)",
    "kept.append(b.mean(0) + n)", "b = b - kept[-1].tanh()", 'table["last"] = a[0] * 1', 'table["count"] += 2',
    "a = a.flip(0) if {test} else a - 0.125", "n += int({test})", "b = b + sum(row.sin() for row in a).tanh()",
    "a = torch.stack([row.cos() * k for k, row in enumerate(a)]).tanh()",
]  # fmt: skip
TESTS = [
    "a.sum() > 0.1", "b[0, 1] < 0.3", "total.max().item() > 0.6", "x.size(0) > 3", "len(a) % 2 == 0", "n % 3 == 1",
    "x.size(0) == 1", "len(kept) > 2", "0.2 < a.std() < 0.7", "(b > 0.8).any()", "n",
]  # fmt: skip
LOOPS = [
    "for i in range(x.size(0)):", "for i in range(4):", "for row in x:", "for i, (p, q) in enumerate(zip(x, x * 2)):",
    "for i in range(n % 3):", "for scale in (0.5, 2):", "for part in x.split(2):",
]  # fmt: skip


def a_test(rng, depth=0):
    form = rng.choice(["{}"] * (4 + 8 * depth) + ["not ({})", "({}) and ({})", "({}) or ({})"])
    return rng.choice(TESTS) if form == "{}" else form.format(a_test(rng, depth + 1), a_test(rng, depth + 1))


def a_block(rng, depth, in_loop):
    def inner(in_loop):
        return ["    " + line for line in a_block(rng, depth + 1, in_loop)]

    lines = []
    for _ in range(rng.randint(1, 2) if depth else 3):
        kind = rng.choice(["plain"] * (1 + 2 * depth) + ["if", "if", "for", "while", "leave"] * (depth < 3))
        if kind == "if":
            lines += [f"if {a_test(rng)}:", *inner(in_loop)]
            lines += [f"elif {a_test(rng)}:", *inner(in_loop)] if rng.random() < 0.2 else []
            lines += ["else:", *inner(in_loop)] if rng.random() < 0.5 else []
        elif kind == "for":
            lines += [rng.choice(LOOPS), *inner(True), *(["else:", *inner(in_loop)] if rng.random() < 0.15 else [])]
        elif kind == "while":
            steps = f"steps{depth}"
            lines += [f"{steps} = 0", f"while {steps} < 3 and ({a_test(rng)}):", f"    {steps} += 1", *inner(True)]
        elif kind == "leave":
            lines += [f"if {a_test(rng)}:", "    " + rng.choice([RESULT, *["break", "continue"] * in_loop])]
        else:
            lines.append(rng.choice(STATEMENTS).format(test=f"bool({a_test(rng)})"))
    return lines


def check_program(seed, folder):
    rng, file = random.Random(seed), folder / f"program_{seed}.py"
    file.write_text(START + "".join(f"    {line}\n" for line in [*a_block(rng, 0, False), RESULT]))
    spec = importlib.util.spec_from_file_location(file.stem, file)
    spec.loader.exec_module(code := importlib.util.module_from_spec(spec))
    generator = torch.Generator().manual_seed(seed)
    inputs = [torch.randn(rows, 3, generator=generator) for rows in (rng.choice([2, 5]), 1, 1, 2, 3, 4, 4, 6)]
    module, path = Function(code.program), folder / "m.onnx"
    convert(module, path, sample=(inputs[0],), input_shapes={"x_0": "rows,3"}, verify=False)
    for x in inputs:
        assert_same_answers(path, module, (x,), 1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_program_is_right_on_every_path(seed, tmp_path):
    check_program(seed, tmp_path)


@pytest.mark.conformance
@pytest.mark.parametrize("seed", range(6, 120))
def test_many_random_programs_are_right_on_every_path(seed, tmp_path):
    check_program(seed, tmp_path)
