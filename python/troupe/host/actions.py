"""From the leaves in shared memory to actions as an env takes them. Each is the env's to keep."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from troupe.host.spaces import kind_of


class Actions:
    def __init__(self, space: Any, leaves: list[NDArray[Any]]) -> None:
        self._template = _template(space, iter(leaves))

    def each(self) -> list[Any]:
        """One for each env."""
        return list(_each(self._template))

    def batch(self) -> Any:
        """For a vector env."""
        return _batch(self._template)


class _Leaf:
    def __init__(self, space: Any, array: NDArray[Any]) -> None:
        self.array = array
        self.is_integer = kind_of(space) == "Discrete"
        self.dtype = getattr(space, "dtype", None) or array.dtype


def _template(space: Any, leaves: Iterator[NDArray[Any]]) -> Any:
    if kind_of(space) == "Dict":
        return {key: _template(space.spaces[key], leaves) for key in sorted(space.spaces, key=str)}
    if kind_of(space) == "Tuple":
        return tuple(_template(item, leaves) for item in space.spaces)
    return _Leaf(space, next(leaves))


def _each(node: Any) -> Any:
    """An empty container gives an endless column, since its siblings decide the length."""
    if isinstance(node, _Leaf):
        if node.is_integer:
            return node.array.tolist()
        copy = node.array.astype(node.dtype)
        return [copy[row, ...] for row in range(len(copy))]
    if not node:
        return iter(type(node), None)
    if isinstance(node, dict):
        return [dict(zip(node, row)) for row in zip(*map(_each, node.values()))]
    return list(zip(*map(_each, node)))


def _batch(node: Any) -> Any:
    if isinstance(node, _Leaf):
        return node.array.astype(node.dtype)
    if isinstance(node, dict):
        return {key: _batch(child) for key, child in node.items()}
    return tuple(map(_batch, node))
