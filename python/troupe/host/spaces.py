"""Spaces as trees of array leaves.

Spaces are known by their class's name and not by `isinstance`, so Gymnasium need not be installed.
"""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from troupe.host.errors import SetupError

# libtorch cannot compute with these.
_WIDENED = {"uint16": "int32", "uint32": "int64", "uint64": "int64", "float16": "float32"}


@dataclass(frozen=True)
class Leaf:
    path: str
    keys: tuple[Any, ...]
    """Indexing an observation by each in turn reaches the leaf."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_float: bool


def flatten(space: Any, path: str, keys: tuple[Any, ...] = ()) -> tuple[Any, list[Leaf]]:
    """The space as the JSON of the actor's `Tree<Leaf>`, and its leaves in that tree's order."""
    kinds = {cls.__name__ for cls in type(space).__mro__}
    if "Dict" in kinds:
        entries = {
            str(key): flatten(space.spaces[key], path + _key_step(str(key)), (*keys, key))
            for key in sorted(space.spaces, key=str)
        }
        leaves = [leaf for _, below in entries.values() for leaf in below]
        return {"dict": {key: tree for key, (tree, _) in entries.items()}}, leaves
    if "Tuple" in kinds:
        items = [flatten(item, f"{path}[{i}]", (*keys, i)) for i, item in enumerate(space.spaces)]
        leaves = [leaf for _, below in items for leaf in below]
        return {"tuple": [tree for tree, _ in items]}, leaves
    if "Discrete" in kinds:
        discrete = {"n": int(space.n), "start": int(getattr(space, "start", 0))}
        return {"leaf": {"discrete": discrete}}, [Leaf(path, keys, np.dtype("int64"), (), False)]
    if "Box" in kinds:
        name = np.dtype(space.dtype).name
        dtype, shape = _WIDENED.get(name, name), tuple(int(size) for size in space.shape)
        low = _finite(np.asarray(space.low, dtype=float).min(initial=math.inf))
        high = _finite(np.asarray(space.high, dtype=float).max(initial=-math.inf))
        box = {"dtype": dtype, "shape": shape, "low": low, "high": high}
        return {"leaf": {"box": box}}, [Leaf(path, keys, np.dtype(dtype), shape, "float" in dtype)]
    raise SetupError(
        f"unsupported space: `{path}` is a {type(space).__name__}. Observations may be Box, "
        "Discrete, or a Dict or Tuple of those, and actions must be Discrete; convert or remove "
        "it with a wrapper in `env.wrappers`"
    )


def _key_step(key: str) -> str:
    return f".{key}" if re.fullmatch(r"\w+", key) else f"[{json.dumps(key, ensure_ascii=False)}]"


def _finite(bound: float) -> float | None:
    return float(bound) if math.isfinite(bound) else None
