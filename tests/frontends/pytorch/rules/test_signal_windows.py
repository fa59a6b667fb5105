import torch

from tests.frontends.pytorch.rules.against_eager import check, real


def test_window_functions():
    def model(x):
        windows = (torch.hann_window, torch.hamming_window, torch.blackman_window, torch.bartlett_window)
        return {
            "plain": [x * window(8, periodic=periodic) for window in windows for periodic in (True, False)],
            "set": (torch.hamming_window(5, True, 0.6, 0.3), torch.kaiser_window(9, False, 5.0), torch.hann_window(1)),
        }

    check(model, (real(8),))
