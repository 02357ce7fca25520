"""A run's spaces, and observations as the arrays of `Act`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Union

import grpc
import numpy as np
from numpy.typing import NDArray

from troupe.client.calls import TroupeError


@dataclass(frozen=True)
class Box:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    low: float
    """The least over all elements, as `high` is the greatest."""
    high: float


@dataclass(frozen=True)
class Discrete:
    n: int
    start: int


Space = Union[Box, Discrete, dict[str, "Space"], tuple["Space", ...]]


class Spaces:
    """A Dict space is a dict here, and a Tuple space a tuple."""

    def __init__(self, message: Any) -> None:
        self.observation = _read_space(message.observation_space)
        self.action = _read_space(message.action_space)
        self.state_shape: tuple[int, ...] = tuple(message.state.shape)
        specs = zip(message.observations, _leaf_keys(self.observation))
        self._leaves = [(spec.path, keys, np.dtype(spec.dtype)) for spec, keys in specs]

    def __repr__(self) -> str:
        return f"Spaces({self.observation}, {self.action}, state_shape={self.state_shape})"

    def encode(self, observations: Any, is_batch: bool) -> dict[str, dict[str, Any]]:
        """Whatever is missing or does not fit is left for the server to name."""
        is_pair = isinstance(observations, tuple) and len(observations) == 2
        if (
            is_pair
            and isinstance(observations[1], dict)
            and not isinstance(self.observation, tuple)
        ):
            problem = "this is the (observation, info) of `reset`: give only the observation"
            raise TroupeError(problem, grpc.StatusCode.INVALID_ARGUMENT)
        arrays = {}
        for path, keys, dtype in self._leaves:
            with contextlib.suppress(LookupError):
                arrays[path] = encode_array(path, _pick(observations, keys), dtype, is_batch)
        return arrays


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
    low = space.low if space.HasField("low") else -np.inf
    high = space.high if space.HasField("high") else np.inf
    return Box(np.dtype(space.dtype), tuple(space.shape), low, high)
