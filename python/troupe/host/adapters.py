"""Wrappers that give every env one interface."""

from __future__ import annotations

import contextlib
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from troupe.host.errors import SetupError
from troupe.host.spaces import check_mask

MASK = "action_mask"
FIVE_VALUES = "`step` must return (observation, reward, terminated, truncated, info)"


class _Adapter:
    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)


def is_old_gym(env: Any) -> bool:
    """Whether it has the interface of Gym before 0.26."""
    gym = sys.modules.get("gym")
    if gym and isinstance(env, gym.Env) and [*map(int, gym.__version__.split(".")[:2])] < [0, 26]:
        return True
    with contextlib.suppress(ValueError):
        parameters = inspect.signature(env.reset).parameters.values()
        return not any(each.name == "seed" or each.kind == each.VAR_KEYWORD for each in parameters)
    return False


class OldGym(_Adapter):
    def reset(self, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and hasattr(self.env, "seed"):
            self.env.seed(seed)
        return self.env.reset(), {}

    def step(self, action: Any) -> tuple[Any, ...]:
        result = self.env.step(action)
        if len(result) != 4:
            raise SetupError(
                "its `reset` is the older Gym's, so its `step` must return (observation, reward, "
                "done, info). For Gymnasium's interface, give `reset` a `seed` parameter"
            )
        observation, reward, done, info = result
        is_cut = bool(done and info.get("TimeLimit.truncated"))
        return observation, reward, done and not is_cut, is_cut, info

    def render(self) -> Any:
        return self.env.render(mode="rgb_array")


class Masked(_Adapter):
    """Pairs each observation with its mask. `read` takes the observation and the info."""

    def __init__(
        self, env: Any, read: Callable[[Any, Any], Any], shape: tuple[int, ...], action: Any
    ) -> None:
        super().__init__(env)
        self._read, self._unchecked = read, action
        self._everything = np.ones(shape, bool)

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return (observation, self._mask(observation, info)), info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if len(result) != 5:
            raise SetupError(FIVE_VALUES)
        observation, reward, terminated, truncated, info = result
        everything, is_vector = self._everything, self._everything.ndim > 1
        # Nothing is chosen on a final observation, and an env need give no mask for it.
        is_final = not is_vector and (terminated or truncated)
        mask = everything if is_final else self._mask(observation, info)
        if is_vector:
            mask[np.logical_or(terminated, truncated) & ~mask.any(-1)] = True
        for key in {"final_obs", "final_observation"}.intersection(info if is_vector else ()):
            finals = info[key]
            is_each = isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object)
            info = {**info, key: list(zip(finals, everything)) if is_each else (finals, everything)}
        return (observation, mask), reward, terminated, truncated, info

    def _mask(self, observation: Any, info: Any) -> NDArray[np.bool_]:
        try:
            given = self._read(observation, info)
        except KeyError:
            raise SetupError(
                f'it gave no "{MASK}", though `env.action_mask` asks for one'
            ) from None
        *rows, options = self._everything.shape
        if self._unchecked:
            check_mask(given, self._unchecked, math.prod(rows))
            self._unchecked = None
        mask = join_mask(given, tuple(rows))
        if mask.shape[-1] != options:
            raise SetupError(
                f"its action mask has {mask.shape[-1]} entries, for {options} options. "
                'To do without, set `env.action_mask` to "none"'
            )
        return mask


def join_mask(mask: Any, rows: tuple[int, ...]) -> NDArray[np.bool_]:
    """In the order of the action's leaves. Gymnasium gives None for a leaf that has no mask."""
    if isinstance(mask, Mapping):
        mask = tuple(mask[key] for key in sorted(mask, key=str))
    if isinstance(mask, tuple):
        return np.concatenate([join_mask(part, rows) for part in mask if part is not None], -1)
    return np.asarray(mask).reshape(*rows, -1).astype(bool)
