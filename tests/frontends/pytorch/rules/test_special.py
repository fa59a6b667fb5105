import torch

from tests.frontends.pytorch.rules.against_eager import check, real


def test_error_and_gamma_functions():
    def model(x):
        names = ["erfc", "log_ndtr", "ndtr", "gammaln", "digamma", "entr", "sinc"]
        return {name: getattr(torch.special, name)(x) for name in names} | {
            "tail": (torch.erfc(x.abs() + 6), torch.special.erfcx(x.abs() * 100)),
            "inverses": (torch.erfinv(x / 5), torch.special.ndtri(x / 5)),
            "polygamma": (torch.polygamma(1, x[3:]), torch.polygamma(3, x[3:])),
            "incomplete": (torch.igamma(x[:, None] * 9, x * 9), torch.igammac(x[:, None], x)),
            "zeta": torch.special.zeta(x[:, None], x + 0.5),
        }

    check(model, (torch.cat([torch.tensor([0.0, -1.0, 5.0]), real(20, spread=6)]),), tolerance=1e-4)


def test_bessel_functions_near_and_far():
    names = "i0 i1e bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0 scaled_modified_bessel_k1 airy_ai"
    x = torch.cat([torch.zeros(1), real(20), real(21, spread=40)])
    check(lambda x: {name: getattr(torch.special, name)(x) for name in names.split()}, (x,))


def test_polynomials_take_a_degree_for_each_element():
    names = ["chebyshev_polynomial_t", "shifted_chebyshev_polynomial_w", "hermite_polynomial_h"]
    names += ["hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]
    run = real(5, 1, spread=1), torch.tensor([-1.0, 0, 1, 2.5, 5])
    check(lambda x, n: {name: getattr(torch.special, name)(x, n) for name in names}, run)
