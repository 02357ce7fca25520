"""The requests that an actor may make, in the order that it makes them."""

from __future__ import annotations

import itertools
import mmap
import sys
from typing import Any

from troupe.host.buffers import Buffers
from troupe.host.making import Maker
from troupe.host.stepping import SingleEnvs, VectorEnv
from troupe.host.unit import Unit


class Host:
    _maker: Maker

    def __init__(self, shared_memory: int) -> None:
        self._shared_memory = shared_memory
        self._context: dict[str, Any] = {}
        self._units: list[Unit] = []
        self._groups: list[list[SingleEnvs | VectorEnv]] = []

    def load(
        self, env: dict[str, Any], paths: list[str], context: dict[str, Any]
    ) -> dict[str, Any]:
        """Imports the env's code. `context` is what every call of the factory may be told."""
        sys.path[:0] = paths
        self._maker = Maker(env)
        self._context = context
        return {"scenes": self._maker.catalogue(), "takes_num_envs": self._maker.takes("num_envs")}

    def build(self, units: list[dict[str, Any]]) -> dict[str, Any]:
        """Replaces all envs, and gives their distinct spaces.

        If the factory makes another number of envs than was planned, gives that number instead.
        """
        self.close()
        spaces = []
        for plan in units:
            unit = Unit(self._maker, plan, self._context)
            self._units.append(unit)
            if unit.size != plan["size"]:
                return {"unit_size": unit.size}
            if unit.spaces not in spaces:
                spaces.append(unit.spaces)
        return {"spaces": spaces}

    def attach(self, groups: list[dict[str, Any]]) -> None:
        """Maps the shared memory, and resets every env into it."""
        memory = mmap.mmap(self._shared_memory, 0)
        self._groups = [[] for _ in groups]
        # The actor gives a host neighbouring rows of each group, in order.
        runs = itertools.groupby(self._units, lambda unit: (unit.group, unit.is_vector and unit))
        for (group, is_vector), run in runs:
            units = list(run)
            rows = slice(units[0].row, units[-1].row + units[-1].size)
            buffers = Buffers(memory, groups[group], units[0].leaves, rows)
            stepper = VectorEnv(units[0], buffers) if is_vector else SingleEnvs(units, buffers)
            self._groups[group].append(stepper)

    def step(self, group: int) -> None:
        for envs in self._groups[group]:
            envs.step()

    def close(self) -> None:
        self._groups = []
        while self._units:
            env = self._units.pop().env
            if hasattr(env, "close"):
                env.close()
