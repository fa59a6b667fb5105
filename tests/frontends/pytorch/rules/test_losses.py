import torch.nn.functional as F

from tests.frontends.pytorch.rules.against_eager import check, integers, real


def test_losses_with_weights_and_ignored_targets():
    def model(x, target, weight):
        soft = x.flip(1).softmax(1)
        return {
            reduction: (
                F.cross_entropy(x, target, weight, ignore_index=1, reduction=reduction, label_smoothing=0.1),
                F.cross_entropy(x, soft, weight, reduction=reduction, label_smoothing=0.1),
                F.nll_loss(x, target, reduction=reduction),
                F.binary_cross_entropy(x.sigmoid(), soft, weight, reduction=reduction),
                F.binary_cross_entropy_with_logits(x * 50, soft, pos_weight=weight, reduction=reduction),
                F.smooth_l1_loss(x, soft, reduction=reduction, beta=0.5),
                F.mse_loss(x, soft, reduction=reduction),
            )
            for reduction in ("none", "mean")
        }

    runs = [(real(n, 4), integers(0, 4, n), real(4).abs()) for n in (6, 9)]
    check(model, *runs, x=["n", 4], target=["n"])
