import torch.nn.functional as F

from tests.frontends.pytorch.rules.against_eager import check, integers, real


def test_windows_on_dynamic_sizes():
    def model(x):
        patches = F.unfold(x, (3, 2), dilation=(1, 2), padding=1, stride=(2, 1))
        return {
            "average": [F.avg_pool2d(x, 3, 2, 1, True, counted) for counted in (True, False)],
            "divisor": F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=4),
            "maximum": (*F.max_pool2d(x, 2, 2, 1, 2, True, True), *F.max_pool1d(x[0, 0], 3, return_indices=True)),
            "adaptive": (F.adaptive_avg_pool2d(x, (3, 9)), *F.adaptive_max_pool2d(x.round(), (4, 3), True)),
            "columns": (patches, F.fold(patches, x.shape[2:], (3, 2), dilation=(1, 2), padding=1, stride=(2, 1))),
        }

    check(model, (real(2, 2, 12, 6),), (real(1, 2, 7, 11),), x=["n", 2, "h", "w"])


def test_unpooling_and_a_window_that_covers_the_image():
    def model(x):
        return {
            "unpool": F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
            "whole": (F.avg_pool2d(x, x.shape[2:]), *F.max_pool2d(x, x.shape[2:], return_indices=True)),
            "dilated": F.max_pool2d(x[..., :2, :2], 2, 2, dilation=2, ceil_mode=True),
        }

    check(model, (real(2, 2, 5, 6),))


def test_pooling_of_wide_integers_and_doubles():
    def forward(x):
        settings = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
        return (
            F.max_pool2d(x + 2**60, **settings),
            F.max_pool2d(x.int(), 2, dilation=2, return_indices=True),
            F.avg_pool2d(x, **settings),
            F.avg_pool2d(x, **settings, count_include_pad=False),
            F.avg_pool2d(x.double(), **settings, divisor_override=5),
            F.adaptive_avg_pool2d(x.double(), 2),
        )

    check(forward, (integers(-99, 99, 1, 2, 6, 8),))
