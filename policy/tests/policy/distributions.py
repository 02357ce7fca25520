"""Records what `torch.distributions` gives, for `distributions.rs`. It needs PyTorch."""

import json
from pathlib import Path

import torch
from torch.distributions import Bernoulli, Categorical, Normal

ROWS = 3


def record(name, sizes=(), bits=0, reals=0, is_masked=False):
    parts, parameters = [], []
    for size in sizes:
        logits = 3 * torch.randn(ROWS, size)
        allowed = torch.arange(size) % 2 == 0 if is_masked else torch.ones(size, dtype=torch.bool)
        parts.append(Categorical(logits=logits.where(allowed, -torch.inf)))
        parameters.append(logits.where(allowed, -1e9))
    for logits in torch.randn(bits, ROWS, 2):
        parts.append(Bernoulli(logits=logits[:, 1] - logits[:, 0]))
        parameters.append(logits)
    means, log_stds = torch.randn(2, reals, ROWS)
    parts += map(Normal, means, log_stds.exp())
    actions = [part.sample() for part in parts]
    return {
        "name": name,
        "sizes": [*sizes, *[2] * bits],
        "reals": reals,
        "parameters": torch.cat([*parameters, means.T, log_stds.T], 1).flatten().tolist(),
        "actions": torch.stack(actions, 1).flatten().tolist(),
        "log_probs": sum(part.log_prob(action) for part, action in zip(parts, actions)).tolist(),
        "entropy": sum(part.entropy() for part in parts).tolist(),
    }


torch.manual_seed(0)
cases = [
    record("discrete", [5]),
    record("multi-discrete", [3, 3, 4, 1]),
    record("multi-binary", bits=3),
    record("continuous", reals=3),
    record("masked", [4, 3], is_masked=True),
    record("mixed", [4, 2], bits=2, reals=2, is_masked=True),
]
Path(__file__).with_suffix(".jsonl").write_text("".join(f"{json.dumps(c)}\n" for c in cases))
