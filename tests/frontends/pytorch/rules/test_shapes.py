"""Views, slices, indexing, creation, padding, and arithmetic on sizes."""

import math

import torch
import torch.nn.functional as F

from tests.frontends.pytorch.modules import check, numbers


def test_views_and_joins_on_fixed_sizes():
    def fixed(x):
        image = x.reshape(1, 4, 3, 4)
        return (
            x.squeeze(), x[:1].squeeze((0, 1)), x[0, 0, 0].flatten(), x.unflatten(2, (2, -1)),
            x.movedim((0, 1), (2, 0)),
            x.expand(2, -1, -1, -1), x.unfold(2, 3, 2), x.as_strided((2, 3), (5, 2), 1), x[1].as_strided((2,), (3,)),
            (x.mT * 2).as_strided((4,), (5,)), x.diagonal(-1, 2, 1), torch.diag_embed(x, 1, 0, 2), x[0].diag(2),
            F.pixel_shuffle(image, 2), F.pixel_unshuffle(x[None], 2), F.channel_shuffle(image, 2),
            x.chunk(4, 2), x.split(4, 2), x.roll(5), x.tile(2), x.repeat(2, 1, 1, 2), x.triu(1), x.tril(-1),
            torch.cat([x, torch.zeros(0), x.long()], 1), torch.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0], indexing="xy"),
            x.repeat_interleave(torch.tensor([2, 0, 1, 3]), 1, output_size=6), x.diff(2, 1, x[:, :1]), (x > 0).diff(),
        )  # fmt: skip

    check(fixed, (numbers(2, 4, 6),))


def test_views_and_joins_on_dynamic_sizes():
    def dynamic(x):
        batch, length, _ = x.shape
        return (
            x.reshape(-1, 4), x.reshape(batch, length, 2, 2), x.reshape(length, batch, -1), x.flatten(1), x.flip(0, 1),
            x.roll((1, -2), (1, 2)), x.repeat_interleave(2, 1), x[:, -2:], x[:, 1 : length - 1], x[:, length - 1],
            x.chunk(2, 1), x.split([1, length - 1], 1), torch.stack([x, x], -1), x.repeat(1, batch, 1),
            torch.broadcast_tensors(x[:, :1], x[:1]),
        )  # fmt: skip

    check(dynamic, (numbers(2, 6, 4),), (numbers(1, 9, 4),), shapes=["batch,length,4"])


def test_a_fixed_bound_is_not_taken_for_the_size_of_a_short_axis():
    # torch.export assumes rows >= 4, since the model's code could have read the slice's length as the number 4.
    check(lambda x: x[:4].flip(0).var(0), (numbers(6, 2),), (numbers(3, 2),), shapes=["rows,2"])


def test_index_tensors_and_masks():
    def indexed(x, i):
        mask = x[:, :, 0] > 0
        put, added, masked, apart = x.clone(), x.clone(), x.clone(), x.clone()
        put[:, i[:2]] = x[0, 0]
        added.index_put_((i[:, None] % 2, i[None]), torch.ones(1), accumulate=True)
        masked[mask] = -1
        masked[:, x[0] > 0] *= 2
        apart[torch.tensor([1, 0]), :, i[:2]] = x[:, :, 0]
        chosen = x[:, i], x[:, i, i], x[i % 2, :, i], x[mask], x[:, x[0] > 0], x.index_select(2, i.abs())
        return put, added, masked, apart, chosen, x[x > 100].reshape(-1, 1)

    check(indexed, (numbers(2, 4, 5), torch.tensor([1, -1, 1, 3])))


def test_creation_and_casts():
    def made(x):
        n = x.size(0)
        return (
            torch.arange(n), torch.arange(1, n, 0.1), torch.arange(n, -2, -2, dtype=torch.int32), torch.eye(n, 3),
            torch.linspace(-1, 2, 5), torch.linspace(0, 7, 4, dtype=torch.int64), torch.full((n, 2), n), x.new_ones(n),
            torch.full_like(x, 7.5, dtype=torch.int8), torch.zeros(n, dtype=torch.complex64),
            x.to(torch.ones(1, dtype=torch.float64)), x.to("cpu", torch.bool), (x * 9).type_as(torch.tensor(1)),
        )  # fmt: skip

    check(made, (numbers(4),), (numbers(7),), shapes=["n"])


def test_padding():
    def padded(x):
        modes = [F.pad(x, (2, 1, -1, 2), mode) for mode in ("constant", "reflect", "replicate", "circular")]
        return modes, F.pad(x, (0, -x.size(3) % 4), value=math.inf), F.pad(x[0], (0, 3 - x.size(3) // 2), "replicate")

    check(padded, (numbers(1, 2, 5, 5),), (numbers(1, 2, 5, 10),), shapes=["1,2,5,width"])


def test_arithmetic_on_sizes():
    def arithmetic(x):
        n = x.size(0)
        sizes = -n // 4, -n % 4, n**2, math.ceil(n / 3), math.floor(n * 0.7), round(n / 2), torch.sym_max(n, 6)
        return sizes, x * n**-0.5, x.long() * (n / 2), x * torch.sym_sqrt(n), x + x.sum().item(), x.numel()

    check(arithmetic, (numbers(5),), (numbers(9),), shapes=["n"])
