import torch
import torch.nn.functional as F

from tests.frontends.pytorch.rules.against_eager import check, integers, real


def test_interpolation_reads_the_same_pixels():
    def model(x):
        targets = [{"size": (46, 5)}, {"scale_factor": (0.7, 2.1)}]
        modes = [{"mode": mode} for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")]
        modes += [{"mode": "bilinear", "align_corners": True}, {"mode": "bicubic", "antialias": True}]
        return {
            f"{number} {index}": F.interpolate(x, **mode, **target)
            for number, mode in enumerate(modes)
            for index, target in enumerate(targets)
        }

    check(model, (real(1, 2, 14, 7),), (real(1, 2, 10, 7),), tolerance=1e-4, x=[1, 2, "h", 7])


def test_sampling_inside_and_outside_the_image():
    def model(x, theta):
        return {
            f"{mode} {padding}": F.grid_sample(x, F.affine_grid(theta, [2, 2, 4, 5], tight), mode, padding, tight)
            for mode, tight in (("bilinear", False), ("nearest", True), ("bicubic", False))
            for padding in ("zeros", "border", "reflection")
        }

    check(model, (real(2, 2, 6, 7), real(2, 2, 3)), tolerance=1e-4)


def test_bytes_are_interpolated_to_the_same_bytes():
    def model(x):
        return {
            f"{mode} {antialias}": F.interpolate(x, (7, 30), mode=mode, antialias=antialias)
            for mode in ("bilinear", "bicubic")
            for antialias in (True, False)
        }

    check(model, (integers(0, 256, 1, 3, 20, 17).to(torch.uint8),))


def test_ties_between_reflected_pixels():
    def model(x, grid):
        return {"read": F.grid_sample(x, grid, "nearest", "reflection", False)}

    check(model, (real(1, 1, 4, 4), integers(-16, 16, 1, 8, 8, 2) / 4))
