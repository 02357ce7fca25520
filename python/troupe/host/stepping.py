"""Stepping envs between the actions and the results in shared memory.

Whatever an env's own convention, an episode's last step leaves its final observation in
`final_observations`. `observations` then holds the next episode's first, except where a vector env
needs one more step to reset: that step's outcome is VOID.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from troupe.host.adapters import FIVE_VALUES
from troupe.host.buffers import Buffers
from troupe.host.errors import SetupError
from troupe.host.measures import Measures, measure, measure_row
from troupe.host.unit import RESET, STEP, VECTOR_STEP, Unit

RUNNING, TERMINATED, TRUNCATED, VOID = range(4)


class SingleEnvs:
    """Plain envs on neighbouring rows. Construction resets those that are new."""

    def __init__(self, units: list[Unit], buffers: Buffers) -> None:
        self._units = units
        self._buffers = buffers
        self._steps = [(row, u, u.codes[STEP], u.env.step) for row, u in enumerate(units)]
        for unit in units:
            if unit.is_new:
                self.reset(unit)

    def reset(self, unit: Unit) -> None:
        """With the unit's seed."""
        self._reset(unit.row - self._buffers.first_row, seed=unit.seed)
        unit.is_new = False

    def step(self, measured: dict[int, Measures]) -> None:
        """Adds to `measured`, by the group's rows."""
        buffers, status = self._buffers, self._units[0].status
        observations, rewards = buffers.observations, buffers.rewards
        plain_shape, plain_rows = observations.plain_shape, observations.plain_rows
        actions = buffers.actions.each()
        buffers.outcomes.fill(RUNNING)
        for row, unit, code, step in self._steps:
            if unit.is_resting:
                buffers.outcomes[row] = VOID
                continue
            status[0] = code
            result = step(actions[row])
            try:
                observation, rewards[row], terminated, truncated, info = result
            except (TypeError, ValueError) as error:
                raise SetupError(f"{FIVE_VALUES}, with a number as the reward") from error
            if terminated or truncated:
                buffers.outcomes[row] = TERMINATED if terminated else TRUNCATED
                if measures := measure(info):
                    measured[buffers.first_row + row] = measures
                # Copied before the reset, which may overwrite the same array.
                buffers.final_observations.write(row, observation)
                unit.is_resting = unit.is_directed
                if not unit.is_resting:
                    self._reset(row)
            elif getattr(observation, "shape", False) == plain_shape:
                plain_rows[row][...] = observation
            else:
                observations.write(row, observation)

    def _reset(self, row: int, **seed: int) -> None:
        unit = self._units[row]
        unit.announce(RESET)
        observation, info = _pair(unit.env.reset(**seed))
        if unit.is_new:
            unit.notice_mask(info)
        self._buffers.observations.write(row, observation)
        self._buffers.scenes[row] = unit.scene_id(info.get("scene"))


class VectorEnv:
    """A vector env in any autoreset mode. Construction resets it if it is new."""

    def __init__(self, unit: Unit, buffers: Buffers) -> None:
        self._unit = unit
        self._buffers = buffers
        self._mode = _declared_mode(unit.env)
        if unit.is_new:
            self.reset(unit)

    def reset(self, unit: Unit) -> None:
        """With the unit's seed."""
        unit.announce(RESET)
        observations, info = _pair(unit.env.reset(seed=unit.seed))
        if unit.is_new:
            unit.notice_mask(info)
        self._buffers.observations.write_batch(observations)
        self._note_scenes(np.ones(unit.size, dtype=bool), info)
        unit.is_new = False

    def step(self, measured: dict[int, Measures]) -> None:
        buffers, unit, env = self._buffers, self._unit, self._unit.env
        unit.announce(VECTOR_STEP)
        result = env.step(buffers.actions.batch())
        if len(result) != 5:
            raise SetupError(FIVE_VALUES)
        observations, buffers.rewards[:], terminated, truncated, info = result
        buffers.observations.write_batch(observations)
        ended = np.logical_or(terminated, truncated)
        buffers.outcomes[:] = np.where(terminated, TERMINATED, ended * TRUNCATED)

        resetting, unit.resetting = unit.resetting, None
        if resetting is not None:
            buffers.outcomes[resetting] = VOID
            buffers.rewards[resetting] = 0
            ended[resetting] = False
            self._note_scenes(resetting, info)
        if not ended.any():
            return

        last_info = info.get("final_info", info)
        for row in np.flatnonzero(ended).tolist():
            if measures := measure_row(last_info, row):
                measured[buffers.first_row + row] = measures

        finals = info.get("final_obs", info.get("final_observation"))
        mode = self._mode or ("NextStep" if finals is None else "SameStep")
        if mode == "SameStep":
            self._keep_finals(finals, ended)
            self._note_scenes(ended, info)
            return
        buffers.final_observations.write_batch(observations, ended)
        if mode == "NextStep":
            unit.resetting = ended
        else:
            observations, info = env.reset(options={"reset_mask": ended})
            buffers.observations.write_batch(observations, ended)
            self._note_scenes(ended, info)

    def _keep_finals(self, finals: Any, ended: NDArray[np.bool_]) -> None:
        kept = self._buffers.final_observations
        if finals is None:
            raise SetupError('it resets in the same step, but its info has no "final_obs"')
        # Gymnasium gives one object for each env; batched simulators give whole arrays.
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object):
            for row in np.flatnonzero(ended).tolist():
                kept.write(row, finals[row])
        else:
            kept.write_batch(finals, ended)

    def _note_scenes(self, opened: NDArray[np.bool_], info: dict[str, Any]) -> None:
        scenes, scene_id = self._buffers.scenes, self._unit.scene_id
        if "scene" in info:
            scenes[opened] = [scene_id(info["scene"][row]) for row in np.flatnonzero(opened)]
        else:
            scenes[opened] = scene_id(None)


def _declared_mode(env: Any) -> str | None:
    """A value of Gymnasium's `AutoresetMode`, or None for an env that does not say."""
    # The attribute comes first because Gymnasium's own vector envs share their metadata.
    mode = getattr(getattr(env, "unwrapped", env), "autoreset_mode", None)
    mode = mode or getattr(env, "metadata", {}).get("autoreset_mode")
    name = getattr(mode, "value", mode)
    return name if name in ("NextStep", "SameStep", "Disabled") else None


def _pair(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise SetupError("`reset` must return (observation, info), as it does in Gymnasium")
    return result[0], result[1]
