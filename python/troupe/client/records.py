"""What a client gives. `proto/troupe/v1/query.proto` describes each field."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Record = TypeVar("Record")


class Version(NamedTuple):
    start: int
    update: int


@dataclass(frozen=True)
class Metrics:
    step: int
    update: int
    seconds: float
    values: dict[str, float]
    """The other numbers of a line of `metrics.jsonl`."""
    measures: dict[str, float]

    @property
    def episode_return(self) -> float | None:
        return self.values.get("episode_return")


@dataclass(frozen=True)
class Bottleneck:
    kind: Literal["environments", "inference", "network", "credits", "learner"]
    evidence: str
    advice: str


@dataclass(frozen=True)
class Status:
    run: str
    state: Literal["waiting", "training", "paused", "stopping", "stopped", "finished"]
    env: str
    progress: float
    metrics: Metrics
    bottleneck: Bottleneck | None
    notices: list[str]
    learner_busy: float


@dataclass(frozen=True)
class Actor:
    lease: int
    name: str
    state: Literal["building", "ready", "late"]
    envs: int
    scene_count: int
    scenes: list[str]
    steps_per_second: float
    lag: float
    env_share: float
    inference_share: float
    network_share: float
    idle_share: float


@dataclass(frozen=True)
class Scene:
    name: str
    actors: list[str]
    is_set_aside: bool
    steps: int
    episodes: int
    episode_return: float | None
    episode_length: float | None
    measures: dict[str, float]


@dataclass(frozen=True)
class Saved:
    step: int
    update: int
    checkpoint: str
    """Within the run directory. Empty if there was nothing to save."""


@dataclass(frozen=True)
class Weights:
    version: Version
    arrays: dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class Step:
    """Each array has a row for each observation."""

    actions: Any
    """An array, or for a Dict or a Tuple, arrays in its nesting."""
    values: NDArray[np.float32]
    log_probs: NDArray[np.float32]
    state: NDArray[np.float32]
    version: Version


_NESTED: dict[str, Any] = {"Metrics": Metrics, "Bottleneck": Bottleneck}


def read(kind: type[Record], message: Any) -> Record:
    """A record from the message whose fields have the same names."""
    names = (field.name for field in dataclasses.fields(kind))  # type: ignore[arg-type]
    return kind(**{name: _read_field(message, name) for name in names})


def _read_field(message: Any, name: str) -> Any:
    field, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    if field.has_presence and not message.HasField(name):
        return None
    if field.enum_type:
        return field.enum_type.values_by_number[value].name.partition("_")[2].lower()
    if isinstance(value, (str, int, float)):
        return value
    if field.message_type is None:
        return list(value)
    nested = _NESTED.get(field.message_type.name)
    return read(nested, value) if nested else dict(sorted(value.items()))
