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
_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
_EMPTY: dict[str, list[Any]] = {"tuple": []}
_MAX_CHOICES = 65_536


@dataclass(frozen=True)
class Leaf:
    path: str
    keys: tuple[Any, ...]
    """Indexing an observation by each in turn reaches the leaf."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_float: bool


class Flattener:
    """Gives spaces as the JSON of the actor's `Tree<Leaf>`, and notes their leaves in order."""

    def __init__(self, leave_out: list[str] | None = None) -> None:
        """`leave_out` is None for an action space, of which nothing may be left out."""
        self.leaves: list[Leaf] = []
        self.notices: list[str] = []
        self.paths: list[str] = []
        self._leave_out = leave_out

    def flatten(self, space: Any, path: str, keys: tuple[Any, ...] = ()) -> Any:
        """Gives None for what is left out."""
        self.paths.append(path)
        if path in (self._leave_out or ()):
            return None
        kind = kind_of(space)
        if kind == "Dict":
            trees = {
                str(key): self.flatten(space.spaces[key], path + _key_step(str(key)), (*keys, key))
                for key in sorted(space.spaces, key=str)
            }
            return {"dict": {key: tree for key, tree in trees.items() if tree}}
        if kind == "Tuple":
            items = enumerate(space.spaces)
            # An empty item keeps the places of those after it.
            return {
                "tuple": [
                    self.flatten(item, f"{path}[{i}]", (*keys, i)) or _EMPTY for i, item in items
                ]
            }
        if kind is None:
            problem = f"`{path}` is a {type(space).__name__}"
            if self._leave_out is None or path == "observation":
                raise SetupError(
                    f"unsupported space: {problem}. Spaces may be {', '.join(_KINDS)}; convert it "
                    "with a wrapper in `env.wrappers`"
                )
            self.notices.append(f"{problem}, which no network can read, so it is left out")
            return None

        shape = () if kind == "Discrete" else tuple(map(int, space.shape))
        dtype, leaf = _describe(space, kind, shape, path, is_action=self._leave_out is None)
        self.leaves.append(Leaf(path, keys, np.dtype(dtype), shape, "float" in dtype))
        return {"leaf": leaf}


def count_options(tree: Any) -> int:
    """Of all the choices in what `Flattener.flatten` gave."""
    [(kind, content)] = tree.items()
    if kind in ("dict", "tuple"):
        return sum(map(count_options, content.values() if kind == "dict" else content))
    if kind == "leaf":
        return count_options(content)
    if kind == "multi_binary":
        return 2 * math.prod(map(int, content["shape"]))
    return sum(choice.get("n", 0) for choice in content.get("choices", [content]))


def kind_of(space: Any) -> str | None:
    names = {cls.__name__ for cls in type(space).__mro__}
    return next((kind for kind in _KINDS if kind in names), None)


def _describe(
    space: Any, kind: str, shape: tuple[int, ...], path: str, is_action: bool
) -> tuple[str, Any]:
    """The dtype in which a leaf travels, and the JSON of its `Leaf`."""

    def each(values: Any) -> list[Any]:
        return list(np.broadcast_to(values, shape).ravel().tolist())

    def choices(counts: list[int], starts: list[int]) -> tuple[str, Any]:
        pairs = [{"n": int(n), "start": int(start)} for n, start in zip(counts, starts)]
        if kind == "Discrete":
            return "int64", {"discrete": pairs[0]}
        return "int64", {"multi_discrete": {"shape": shape, "choices": pairs}}

    if kind == "MultiBinary":
        return "int8", {"multi_binary": {"shape": shape}}
    if kind != "Box":
        counts = space.n if kind == "Discrete" else space.nvec
        return choices(each(counts), each(getattr(space, "start", 0)))
    name = np.dtype(space.dtype).name
    dtype = _WIDENED.get(name, name)
    if not is_action:
        low = _finite(np.asarray(space.low, dtype=float).min(initial=math.inf))
        high = _finite(np.asarray(space.high, dtype=float).max(initial=-math.inf))
        return dtype, {"box": {"dtype": dtype, "shape": shape, "low": low, "high": high}}
    lows, highs = each(space.low), each(space.high)
    if "float" in dtype:
        bounds = {"low": list(map(_finite, lows)), "high": list(map(_finite, highs))}
        return dtype, {"continuous": {"dtype": dtype, "shape": shape, **bounds}}
    counts = [high - low + 1 for low, high in zip(lows, highs)]
    if not all(1 <= count <= _MAX_CHOICES for count in counts):
        raise SetupError(
            f"unsupported space: `{path}` holds integers with over {_MAX_CHOICES} values"
        )
    return choices(counts, lows)


def _key_step(key: str) -> str:
    return f".{key}" if re.fullmatch(r"\w+", key) else f"[{json.dumps(key, ensure_ascii=False)}]"


def _finite(bound: float) -> float | None:
    return float(bound) if math.isfinite(bound) else None


def check_mask(mask: Any, tree: Any, rows: int, path: str = "action") -> None:
    """Each part of a nested mask must have its own leaf's length, or it would shift the others."""
    [(kind, content)] = tree.items()
    if kind == "dict" and isinstance(mask, dict):
        parts = {f"{path}.{key}": (part, content.get(str(key))) for key, part in mask.items()}
    elif kind == "tuple" and isinstance(mask, tuple) and len(mask) == len(content):
        parts = {f"{path}[{place}]": (part, content[place]) for place, part in enumerate(mask)}
    else:
        return
    for name, (part, space) in parts.items():
        if space is None:
            raise SetupError(f"its action mask has `{name}`, which the action has not")
        if isinstance(part, (dict, tuple)):
            check_mask(part, space, rows, name)
        elif part is not None and (size := np.size(part) // rows) != count_options(space):
            raise SetupError(
                f"its action mask has {size} entries for `{name}`, "
                f"which has {count_options(space)} options"
            )
