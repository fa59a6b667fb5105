import torch

from tests.frontends.pytorch.rules.against_eager import check, real


def test_linspace_truncates_to_the_same_frames():
    def model(x):
        return {str(count): torch.linspace(0, x.shape[0], count).long() for count in (16, 31)}

    check(model, *[(real(n),) for n in range(2, 130)], x=["n"])
