"""Run in this folder under a release of torch: saves a small model as RELEASE.pt2, and its answers as run.npz."""

import numpy as np
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv1d(2, 4, 3, padding=1), nn.BatchNorm1d(4), nn.Linear(4, 3)
        self.register_buffer("shift", torch.arange(6.0)[::2], persistent=False)

    def forward(self, x):
        y = self.norm(self.conv(x)).relu_()
        y[:, 0] *= 2
        y = y.transpose(1, 2).reshape(x.size(0), 1, -1, 4)
        y = nn.functional.scaled_dot_product_attention(y, y, y, is_causal=True).mean((1, 2))
        return {"scores": self.head(y) + self.shift, "best": y.argmax(1)}


if __name__ == "__main__":
    torch.manual_seed(0)
    model, sample, x = Model().eval(), torch.randn(2, 2, 5), torch.randn(3, 2, 7)
    axes = {0: torch.export.Dim("batch", max=64), 2: torch.export.Dim("length", min=3, max=64)}
    program = torch.export.export(model, (sample,), dynamic_shapes={"x": axes}, strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds absolute paths
    torch.export.save(program, torch.__version__.partition("+")[0] + ".pt2")
    np.savez("run.npz", **{"in:x": x.numpy()}, **{f"out:{key}": y.detach().numpy() for key, y in model(x).items()})
