"""NumPy views of the memory that the host shares with its actor."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from troupe.host.actions import Actions
from troupe.host.errors import SetupError
from troupe.host.spaces import Leaf
from troupe.host.unit import Unit


class Observations:
    """One array for each leaf, with a row for each env."""

    def __init__(self, leaves: list[Leaf], arrays: list[NDArray[Any]]) -> None:
        self._columns = list(zip(leaves, arrays))
        # Most observations are one array of floats. One of this shape may go straight into its row.
        self.plain_shape = None if leaves[0].keys or not leaves[0].is_float else leaves[0].shape
        self.plain_rows = [arrays[0][row, ...] for row in range(len(arrays[0]))]

    def write(self, row: int, observation: Any) -> None:
        for leaf, array in self._columns:
            array[row] = _pick(observation, leaf, leaf.shape)

    def write_batch(self, batch: Any, rows: NDArray[np.bool_] | slice = slice(None)) -> None:
        """`batch` is nested as one observation is, with a row for every env in each leaf."""
        for leaf, array in self._columns:
            array[rows] = np.asarray(_pick(batch, leaf, array.shape))[rows]


def _pick(value: Any, leaf: Leaf, shape: tuple[int, ...]) -> Any:
    try:
        for key in leaf.keys:
            value = value[key]
    except (LookupError, TypeError) as error:
        raise SetupError(f"its observation has no `{leaf.path}`, but its space does") from error
    if value is None:
        raise SetupError(f"`{leaf.path}` is None")
    # Assignment would broadcast a wrong shape in silence. np.shape is slow, so it comes second.
    if getattr(value, "shape", ()) != shape and np.shape(value) != shape:
        raise SetupError(f"`{leaf.path}` has shape {np.shape(value)}, but its space says {shape}")
    # It would also turn 0.9 into 0, and 256 into 0.
    if not leaf.is_float and type(value) is not int and getattr(value, "dtype", None) != leaf.dtype:
        given = np.asarray(value)
        with np.errstate(invalid="ignore"):
            lost = given[given.astype(leaf.dtype) != given]
        if lost.size:
            raise SetupError(
                f"`{leaf.path}` holds {lost[0]}, but its space's dtype is {leaf.dtype}"
            )
    return value


class Buffers:
    """Some neighbouring rows of one group's arrays. `layout` gives each array's byte offset."""

    def __init__(self, memory: mmap.mmap, layout: dict[str, Any], unit: Unit, rows: slice) -> None:
        def view(offset: int, dtype: DTypeLike, shape: tuple[int, ...] = ()) -> NDArray[Any]:
            return np.ndarray((layout["envs"], *shape), dtype, memory, layout["start"] + offset)[
                rows
            ]

        def views(name: str, leaves: list[Leaf]) -> list[NDArray[Any]]:
            """Any arrays past the leaves are the actor's own."""
            return [view(at, leaf.dtype, leaf.shape) for at, leaf in zip(layout[name], leaves)]

        self.first_row: int = rows.start
        self.actions = Actions(unit.action_space, views("actions", unit.action_leaves))
        self.rewards = view(layout["rewards"], "float32")
        self.outcomes = view(layout["outcomes"], "uint8")
        self.scenes = view(layout["scenes"], "int32")
        self.observations = Observations(unit.leaves, views("observations", unit.leaves))
        self.final_observations = Observations(
            unit.leaves, views("final_observations", unit.leaves)
        )
