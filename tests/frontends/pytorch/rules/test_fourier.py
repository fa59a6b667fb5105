import torch

from tests.frontends.pytorch.rules.against_eager import check, real


def test_transforms_at_odd_and_even_dynamic_lengths():
    def model(x):
        z = torch.complex(x, x.sin())
        one = {name: getattr(torch.fft, name)(z, norm="forward") for name in ("fft", "ifft", "irfft", "hfft")}
        return one | {
            "real": (torch.fft.rfft(x), torch.fft.ihfft(x, 4), torch.fft.irfft(torch.fft.rfft(x), x.size(-1))),
            "several": (torch.fft.rfft2(x, norm="ortho"), torch.fft.irfftn(z, (4, 7)), torch.fft.hfft2(z)),
            "shifts": (torch.fft.fftshift(z), torch.fft.ifftshift(x, -1)),
        }

    check(model, (real(3, 6),), (real(3, 1001),), x=[3, "n"])


def test_short_time_transform_and_its_inverse():
    def model(x, window):
        spectrum = torch.stft(x, 20, 5, 16, window, return_complex=True)
        return {
            "stft": (spectrum, torch.stft(x, 16, window=window, normalized=True, onesided=False, return_complex=True)),
            "istft": (torch.istft(spectrum, 20, 5, 16, window), torch.istft(spectrum, 20, 5, 16, window, length=50)),
        }

    check(model, (real(2, 96), torch.hann_window(16)), (real(1, 141), torch.hann_window(16)), x=["batch", "n"])
