"""The numbers in an env's `info` as an episode ends, such as `success`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

Measures = dict[str, float]
# Troupe's own keys, and Gymnasium's.
_NOT_MEASURES = frozenset(
    ("scene", "final_obs", "final_observation", "final_info", "TimeLimit.truncated")
)
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_MAX_DEPTH = 3


def measure(info: Any, row: int | None = None, prefix: str = "", depth: int = 1) -> Measures:
    """Nested names are joined by dots. With a `row`, `info` is a vector env's."""
    found: Measures = {}
    if not isinstance(info, dict):
        return found
    for key, value in info.items():
        if not isinstance(key, str) or key.startswith("_") or key in _NOT_MEASURES:
            continue
        if isinstance(value, dict):
            if depth < _MAX_DEPTH:
                found.update(measure(value, row, f"{prefix}{key}.", depth + 1))
            continue
        if row is not None:
            # Gymnasium marks the envs that gave a key under "_key".
            is_given = f"_{key}" not in info or _entry(info[f"_{key}"], row)
            value = _entry(value, row) if is_given else None
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        is_huge = isinstance(value, int) and value.bit_length() > 64
        if isinstance(value, _NUMBERS) and not is_huge and math.isfinite(value):
            found[prefix + key] = float(value)
    return found


def measure_row(info: Any, row: int) -> Measures:
    """A vector env's `info` is a dict of arrays, or else a dict for each env."""
    return measure(info, row) if isinstance(info, dict) else measure(_entry(info, row))


def _entry(column: Any, row: int) -> Any:
    is_column = isinstance(column, (list, tuple)) or getattr(column, "ndim", 0) > 0
    return column[row] if is_column and row < len(column) else None
