"""The positions of models such as Qwen-VL, which give each token of an image its frame, row and column."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from converter.errors import UnsupportedModelError

from .part import taken_by


def _owner(model: Any) -> Any:
    return next((x for x in (model, model.base_model) if hasattr(x, "get_rope_index")), None)


def has_grid_positions(model: Any) -> bool:
    """Whether the model has such positions. One that counts them in another way than `grid_positions` is refused."""
    if _owner(model) is None:
        return False
    types = torch.tensor([[0, 0, 0, *[1] * 6, 0, *[1] * 3, 0], [0] * 11 + [1] * 2 + [0]])
    mask = (torch.arange(14) >= torch.tensor([[0], [2]])).long()
    grids = torch.tensor([[1, 2, 3], [1, 3, 1], [1, 1, 2]]) * torch.tensor([1, _merged(model), _merged(model)])
    ids = torch.where(types == 1, model.config.image_token_id, 0)
    given = {"input_ids": ids, "mm_token_type_ids": types, "image_grid_thw": grids, "attention_mask": mask}
    wanted = _owner(model).get_rope_index(**taken_by(_owner(model).get_rope_index, given))[0]
    if not torch.equal(wanted * mask, grid_positions(model, mask, types, grids)):
        raise UnsupportedModelError(
            f"{type(model).__name__} numbers the tokens of an image in a way of its own",
            "build its parts in Python functions, and convert those: see docs/pytorch.md",
        )
    return True


def _merged(model: Any) -> int:
    """How many patches along a side make one token."""
    return int(model.config.vision_config.spatial_merge_size)


def grid_positions(model: Any, mask: Any, types: Any, grids: Any) -> Any:
    """[3, batch, tokens] for all of `mask`. `types` is 1 at the tokens of images, and may end with the prompt."""
    torch._check((types <= 1).all().item())  # there is no encoder for videos
    is_image = functional.pad(types, (0, mask.shape[1] - types.shape[1]))
    # One more image stands behind the last, for the text there.
    grids = functional.pad(grids // torch.tensor([1, _merged(model), _merged(model)]), (0, 0, 0, 1), value=1)
    counts = grids[:, 0] * grids[:, 1] * grids[:, 2]
    ends, before = counts.cumsum(0), is_image.flatten().cumsum(0).view_as(is_image) - is_image
    image = (before[..., None] >= ends).sum(-1)
    frames, height, width = grids[image].unbind(-1)
    within = before - (ends - counts)[image]
    # Text goes on after the longest side of an image.
    longest = torch.maximum(frames, torch.maximum(height, width))
    advance = torch.where(is_image == 1, (within == counts[image] - 1) * longest, mask)
    offsets = torch.stack([within // (height * width), within // width % height, within % width])
    return (advance.cumsum(1) - advance + offsets * is_image) * mask
