import pytest
import torch
import torch.nn.functional as F

from tests.frontends.pytorch.rules.against_eager import check, real
from tests.versions import needs

ops = pytest.importorskip("torchvision.ops")


def boxes(count):
    corners = real(count, 2, spread=5) + 4
    return torch.cat([corners, corners + real(2, count).T.abs() * 4], 1)


def test_suppression_and_regions_for_any_number_of_boxes():
    def model(x, found):
        rois = F.pad(found, (1, 0), value=1)
        return {
            "nms": (ops.nms(found, found[:, 0].round(), 0.3), ops.nms(found.flip(1), found[:, 0], 0.3)),
            "align": (ops.roi_align(x, rois, (2, 3), 0.8), ops.roi_align(x, rois, 2, 0.8, 2, aligned=True)),
            "pool": ops.roi_pool(x, rois, (2, 3), 0.8),
            "position-sensitive": (ops.ps_roi_align(x, rois, 2, 0.8), ops.ps_roi_pool(x, rois, 2, 0.8)),
        }

    check(model, *[(real(2, 8, 9, 11), boxes(count)) for count in (5, 30, 0)], found=["n", 4])


@needs("onnxruntime", "1.32", "a kernel for DeformConv")
def test_deformable_convolution():
    def model(x, offset, weight, mask):
        return {"y": ops.deform_conv2d(x, offset, weight, None, (2, 1), (1, 0), (1, 2), mask)}

    check(model, (real(2, 4, 9, 11), real(2, 24, 5, 9), real(6, 2, 3, 2), real(2, 12, 5, 9)))
