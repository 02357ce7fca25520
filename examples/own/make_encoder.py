"""Writes `encoder.pt`. It needs PyTorch.

The copy in git is without its `*.debug_pkl` members, which name local files.
"""

import torch
from torch import nn


class Tiles(nn.Module):
    """From bytes [N, 56, 56, 3] to float32 [N, 32]."""

    def __init__(self) -> None:
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.BatchNorm2d(4), nn.LeakyReLU())
        self.features = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(4 * 7 * 7, 32), nn.LayerNorm(32), nn.GELU()
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        maps = self.maps(image.permute(0, 3, 1, 2).float() / 255)
        return self.features(maps.reshape(maps.size(0), -1))


torch.manual_seed(0)
torch.jit.script(Tiles()).save("encoder.pt")
