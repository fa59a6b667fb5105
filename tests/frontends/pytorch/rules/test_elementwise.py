import math

import pytest
import torch

from tests.frontends.pytorch.rules.against_eager import check, integers, real


def test_result_types_follow_promotion():
    def model(h, i, u, flag):
        wide = torch.tensor(2.0, dtype=torch.float64)
        return {
            "numbers": (i * 0.5, i / 2, u + 200, flag + 1, 2 - u, -u, i > 0.5, i.clamp(min=0.5), 2**u),
            "tensors": (i + u, u + u.to(torch.int8), flag + flag, flag * flag, h + i, torch.where(flag, i, h)),
            "0-d": (h * wide, i * wide, u + torch.tensor(3), flag * torch.tensor(3, dtype=torch.int16)),
            "sizes": (h * h.size(0), i * (h.size(0) / 2), u + h.size(0)),
            "beyond float16": (h * 1e-3 * 1e5, h / 1e5),
        }

    def run(n):
        return real(n).half(), integers(-9, 9, n).int(), integers(0, 256, n).byte(), real(n) > 0

    check(model, run(6), run(9), tolerance=2e-3, h=["n"], i=["n"], u=["n"], flag=["n"])


def test_integer_arithmetic_is_exact():
    def model(x, y):
        return {
            "division": (x // y, x % y, torch.fmod(x, y), torch.div(x, y, rounding_mode="trunc")),
            "lowest": (y.to(torch.int8) * 64) // 3,
            "powers": (y**3, y**39, y**y),
            "bits": (x & y, x | y, x ^ y, ~x, x << y, x >> y, x >> 2, x << 63),
            "divisors": (torch.gcd(x, y), torch.lcm(x, y)),
        }

    check(
        model, (torch.tensor([7, -7, 7, -7, 0, 2**55 + 1, -(2**60) - 1, 5]), torch.tensor([2, 2, -2, -2, -3, 3, 7, -1]))
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_functions_at_zeros_infinities_and_nan(dtype, tolerance):
    unary = "log1p expm1 log2 exp2 sign trunc frac round asin acos atan sinh cosh asinh acosh atanh signbit isfinite"
    binary = "atan2 hypot copysign logaddexp xlogy fmax minimum floor_divide isclose heaviside"

    def model(x, y):
        results = {name: getattr(torch, name)(x) for name in unary.split()}
        results |= {name: getattr(torch, name)(x[:, None], y) for name in binary.split()}
        return results | {"bounds": (x.clamp(min=0), x.clamp(2, 1), x.nan_to_num(1, 2, 3)), "frexp": x.frexp()}

    x = torch.tensor([0.0, -0.0, 0.1, -0.5, 1, -1, 2.5, 8, math.inf, -math.inf, math.nan], dtype=dtype)
    check(model, (x, x.clone()), tolerance=tolerance)


def test_small_arguments_and_whole_powers_keep_their_digits():
    def model(x, powers):
        return {"near zero": (x.log1p(), x.expm1()), "level": powers.log2().floor()}

    check(model, (real(9, spread=1e-7), 2.0 ** torch.arange(-40, 40)))


def test_nextafter_is_exact():
    x = torch.tensor([0, 1, -1, 2, 1.9999999, 1e-40, 3.4028235e38, math.inf])
    check(lambda x: {"up": x.nextafter(x * 2 + 1), "down": x.nextafter(-x - 3)}, (x,), tolerance=0)


def test_complex_arithmetic():
    def model(x, y):
        z, w = torch.view_as_complex(x), torch.polar(y.abs(), y)
        return {
            "arithmetic": (z + w, z - y, z * w, y * z, z / w, 1 / z, z * (1 - 2j), y * 1j, -z, z.conj() * w),
            "functions": (z.abs(), z.angle(), z.exp(), z.log(), z.sqrt(), z**2, z**w, z.sgn(), z == w),
            "linear": (z.sum(0), z.mean(), z @ w.T, torch.einsum("ij,kj->ik", z, w), torch.linalg.vecdot(z, w)),
        }

    check(model, (real(3, 4, 2), real(3, 4)))


def test_logarithms_of_whole_powers_are_whole():
    def model(n):
        return {"2": (2**n).double().log2().ceil(), "10": (10 ** (n // 2)).double().log10().floor()}

    check(model, (torch.arange(36),))
