"""Writes `lookup.pt`, an encoder that branches, and fails on values over 40. It needs PyTorch.

The copy in git is without its `*.debug_pkl` members, which name local files.
"""

from pathlib import Path

import torch


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(41, 2)

    def forward(self, values):
        if values.min() < 0:
            values = values.abs()
        return self.table(values.long()).flatten(1)


torch.manual_seed(0)
torch.jit.script(Lookup()).save(str(Path(__file__).with_name("lookup.pt")))
