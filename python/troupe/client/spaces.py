"""A run's spaces, and observations as the arrays of `Act`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Union

import grpc
import numpy as np
from numpy.typing import NDArray

from troupe.client.calls import TroupeError
from troupe.host.adapters import join_mask


@dataclass(frozen=True)
class Box:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    low: Any
    """Each element's for actions. For observations, the least, as `high` is the greatest."""
    high: Any


@dataclass(frozen=True)
class Discrete:
    n: int
    start: int


@dataclass(frozen=True)
class MultiDiscrete:
    nvec: NDArray[np.int64]
    start: NDArray[np.int64]


@dataclass(frozen=True)
class MultiBinary:
    shape: tuple[int, ...]


Space = Union[Box, Discrete, MultiDiscrete, MultiBinary, dict[str, "Space"], tuple["Space", ...]]


class Spaces:
    """A Dict space is a dict here, and a Tuple space a tuple."""

    def __init__(self, message: Any) -> None:
        self.observation = _read_space(message.observation_space)
        self.action = _read_space(message.action_space)
        self.state_shape: tuple[int, ...] = tuple(message.state.shape)
        self.inputs: list[str] = [spec.path for spec in message.observations]
        """The paths of the observation's leaves, and of any mask and previous step."""
        self._action_paths: list[str] = [spec.path for spec in message.actions]
        keys = list(_leaf_keys(self.observation, ("observation",)))
        has_action = any(path.startswith("previous_action") for path in self.inputs)
        keys += [("action_mask",)] * ("action_mask" in self.inputs)
        keys += _leaf_keys(self.action, ("previous_action",)) if has_action else []
        keys += [(name,) for name in ("previous_reward", "is_first") if name in self.inputs]
        self._leaves = list(zip(message.observations, keys))

    def __repr__(self) -> str:
        return f"Spaces({self.observation}, {self.action}, state_shape={self.state_shape})"

    def encode(
        self, inputs: dict[str, Any], is_batch: bool, is_first: bool
    ) -> dict[str, dict[str, Any]]:
        """Whatever is missing or does not fit is left for the server to name.

        With `is_first`, there is no previous step to give.
        """
        observations = inputs["observation"]
        if "action_mask" not in inputs and isinstance(observations, Mapping):
            inputs = {**observations, **inputs}
        is_pair = isinstance(observations, tuple) and len(observations) == 2
        if (
            is_pair
            and isinstance(observations[1], dict)
            and not isinstance(self.observation, tuple)
        ):
            problem = "this is the (observation, info) of `reset`: give only the observation"
            raise TroupeError(problem, grpc.StatusCode.INVALID_ARGUMENT)
        arrays: dict[str, dict[str, Any]] = {}
        for spec, keys in self._leaves:
            path, dtype = spec.path, np.dtype(spec.dtype)
            if (
                is_first
                and arrays
                and keys[0] in ("previous_action", "previous_reward", "is_first")
            ):
                rows = next(iter(arrays.values()))["shape"][:1]
                blank = np.full((*rows, *spec.shape), self._blank(keys), dtype)
                arrays[path] = encode_array(path, blank, dtype)
                continue
            with contextlib.suppress(LookupError):
                value = _pick(inputs, keys)
                if path == "action_mask":
                    value = join_mask(
                        value, next(iter(arrays.values()))["shape"][:1] if is_batch else ()
                    )
                arrays[path] = encode_array(path, value, dtype, is_batch)
        return arrays

    def decode_actions(self, arrays: Mapping[str, Any]) -> Any:
        """Nested as a vector env takes them."""
        leaves = (decode_array(arrays[path]) for path in self._action_paths)
        return map_leaves(lambda _: next(leaves), self.action)

    def _blank(self, keys: tuple[str | int, ...]) -> Any:
        """Any value that the server takes, for an input that it will not read."""
        if keys[0] == "previous_action":
            return getattr(_pick(self.action, keys[1:]), "start", 0)
        return keys[0] == "is_first"


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(change, child) for key, child in tree.items()}
    return (
        tuple(map_leaves(change, child) for child in tree)
        if isinstance(tree, tuple)
        else change(tree)
    )


def encode_array(
    path: str, value: Any, dtype: np.dtype[Any], is_batch: bool = True
) -> dict[str, Any]:
    """Converts to `dtype` where that loses nothing but a float's last digits."""
    array = np.asarray(value)
    is_numeric = array.dtype.kind in "biuf"
    if is_numeric and array.dtype != dtype:
        with np.errstate(invalid="ignore", over="ignore"):
            converted = array.astype(dtype)
        if dtype.kind != "f" and (lost := array[converted != array]).size:
            problem = f"`{path}` holds {lost[0]}, which is no {dtype}"
            raise TroupeError(problem, grpc.StatusCode.INVALID_ARGUMENT)
        array = converted
    shape = array.shape if is_batch else (1, *array.shape)
    return {
        "dtype": array.dtype.name,
        "shape": shape,
        "data": array.tobytes() if is_numeric else b"",
    }


def decode_array(message: Any) -> NDArray[Any]:
    return np.frombuffer(bytearray(message.data), message.dtype).reshape(tuple(message.shape))


def _pick(value: Any, keys: tuple[str | int, ...]) -> Any:
    for key in keys:
        if isinstance(key, str) and isinstance(value, Mapping):
            value = value[key] if key in value else {str(k): v for k, v in value.items()}[key]
        elif isinstance(key, int) and isinstance(value, (tuple, list, np.ndarray)):
            value = value[key]
        else:
            raise LookupError(key)
    return value


def _leaf_keys(space: Space, keys: tuple[str | int, ...] = ()) -> Iterator[tuple[str | int, ...]]:
    if isinstance(space, (dict, tuple)):
        for key, child in space.items() if isinstance(space, dict) else enumerate(space):
            yield from _leaf_keys(child, (*keys, key))
    else:
        yield keys


def _read_space(message: Any) -> Space:
    kind = message.WhichOneof("kind")
    space = getattr(message, kind)
    if kind == "dict":
        return {key: _read_space(space.entries[key]) for key in sorted(space.entries)}
    if kind == "tuple":
        return tuple(map(_read_space, space.items))
    if kind == "discrete":
        return Discrete(space.n, space.start)
    shape = tuple(space.shape)
    if kind == "multi_discrete":
        counts, starts = np.array([(each.n, each.start) for each in space.choices]).T
        return MultiDiscrete(counts.reshape(shape), starts.reshape(shape))
    if kind == "multi_binary":
        return MultiBinary(shape)
    if kind == "continuous":
        bounds = (np.reshape(each[:], shape) for each in (space.low, space.high))
        return Box(np.dtype(space.dtype), shape, *bounds)
    low = space.low if space.HasField("low") else -np.inf
    high = space.high if space.HasField("high") else np.inf
    return Box(np.dtype(space.dtype), shape, low, high)
