"""A small image classifier with seeded weights.

convert examples/classifier.py:build --input-shape x=batch,3,32,32
"""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x + self.norm(self.conv(x))).relu()


class Classifier(nn.Module):
    def __init__(self, classes: int = 10, channels: int = 32) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, channels, 3, padding=1)
        self.blocks = nn.Sequential(Block(channels), nn.MaxPool2d(2), Block(channels))
        self.head = nn.Linear(channels, classes)

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.blocks(self.stem(x)).mean((2, 3))
        return {"logits": self.head(features)}


def build() -> nn.Module:
    torch.manual_seed(0)
    return Classifier().eval()
