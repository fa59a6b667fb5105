"""torchvision's detectors, whose numbers of boxes depend on the image."""

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import MultiScaleRoIAlign, batched_nms

from tests.frontends.pytorch.modules import check, numbers

SIZES = {"min_size": 64, "max_size": 64}


def test_batched_nms_on_any_number_of_boxes():
    def kept(corners, scores):
        boxes, chosen = torch.cat([corners, corners + 1], 1).abs().sort().values, scores > 0
        return batched_nms(boxes[chosen], scores[chosen], (corners[chosen, 0] > 0).long(), 0.2)

    runs = [(numbers(count, 2), numbers(count) + shift) for count, shift in ((30, 0), (4, -9), (1100, 9))]
    check(kept, *runs, shapes=["count,2", "count"])


def backbone(out_channels=32):
    layer = nn.Sequential(nn.Conv2d(3, 32, 8, 8))
    layer.out_channels = out_channels
    return layer


def anchors():
    return AnchorGenerator(((16,),), ((1.0,),))


def two_stages(**settings):
    pool = MultiScaleRoIAlign(["0"], 2, 2)
    return detection.FasterRCNN(backbone(), 3, rpn_anchor_generator=anchors(), box_roi_pool=pool, **settings, **SIZES)


def with_masks():
    pools = {name: MultiScaleRoIAlign(["0"], 2, 2) for name in ("box_roi_pool", "mask_roi_pool")}
    return detection.MaskRCNN(backbone(), 3, rpn_anchor_generator=anchors(), **pools, **SIZES)


def with_distinct_scores(model):
    for layer in model.modules():  # as they start out, all scores are nearly equal
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
    return model


DETECTORS = {
    "RetinaNet": lambda: detection.RetinaNet(backbone(), 3, anchor_generator=anchors(), **SIZES),
    "FCOS": lambda: detection.FCOS(backbone(), 3, anchor_generator=anchors(), **SIZES),
    "SSD": lambda: detection.ssd.SSD(backbone([32]), DefaultBoxGenerator([[2]]), (64, 64), 3),
    "Faster R-CNN": two_stages,
    "Faster R-CNN without proposals": lambda: two_stages(rpn_score_thresh=2),
    "Mask R-CNN": with_masks,
    "Faster R-CNN with a pyramid": lambda: detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=3, **SIZES
    ),
}


@pytest.mark.conformance
@pytest.mark.parametrize("name", DETECTORS)
def test_detector(name):
    torch.manual_seed(0)
    model = with_distinct_scores(DETECTORS[name]())
    image = numbers(3, 64, 48).sigmoid()
    check(lambda x, model: model([x]), (image,), (1 - image,), model=model)


@pytest.mark.conformance
def test_mask_rcnn_takes_a_batch_of_one_image_of_any_size():
    torch.manual_seed(0)
    images = [numbers(1, 3, *size).sigmoid() for size in ((64, 48), (60, 70), (33, 33))]
    model = with_distinct_scores(with_masks())
    check(lambda x, model: model(x), *((x,) for x in images), shapes=["1,3,height,width"], model=model)
