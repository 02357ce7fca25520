"""The requests that an actor may make, in the order that it makes them."""

from __future__ import annotations

import itertools
import mmap
import os
import sys
from typing import Any

from troupe.host import fingerprints, rendering
from troupe.host.buffers import Buffers
from troupe.host.making import Maker
from troupe.host.measures import Measures
from troupe.host.stepping import SingleEnvs, VectorEnv
from troupe.host.unit import Unit


class Host:
    _maker: Maker
    _version: dict[str, str]

    def __init__(
        self,
        arrays_file: int,
        status_file: int,
        env: dict[str, Any],
        paths: list[str],
        data_root: str | None,
        renders: bool,
    ) -> None:
        self._arrays_file = arrays_file
        self._status_file = status_file
        self.status = memoryview(mmap.mmap(status_file, 0)).cast("I")
        self._renders = renders
        self._config = env
        self._paths = paths
        self._data_root = data_root
        self._units: dict[int, Unit] = {}
        self._groups: list[list[SingleEnvs | VectorEnv]] = []
        self._steppers: dict[Unit, SingleEnvs | VectorEnv] = {}

    def load(self) -> dict[str, Any]:
        """Imports the env's code."""
        sys.path[:0] = self._paths
        maker = self._maker = Maker(self._config, self._renders)
        self._version = maker.version()
        takes = {f"takes_{name}": maker.takes(name) for name in ("num_envs", "seed")}
        return {
            "loaded": {**takes, "scenes": maker.catalogue(), "fingerprints": self._fingerprints()}
        }

    def build(self, make: list[dict[str, Any]], keep: list[dict[str, Any]]) -> dict[str, Any]:
        """Closes every unit but those to `keep`, and then makes the new ones."""
        self._groups, self._steppers = [], {}
        for unwanted in self._units.keys() - {plan["id"] for plan in keep}:
            self._units.pop(unwanted).close()
        for plan in keep:
            self._units[plan["id"]].set_scenes(plan["scenes"])
        spaces = []
        for plan in make:
            unit = self._units[plan["id"]] = Unit(self._maker, plan, self._data_root, self.status)
            if unit.size != plan["size"]:
                return {"resized": unit.size}
            if unit.spaces not in spaces:
                spaces.append(unit.spaces)

        built = {
            "spaces": spaces,
            "can_be_told": [number for number, unit in self._units.items() if unit.can_be_told],
            "takes_episodes": all(unit.takes_episodes for unit in self._units.values()),
            "fingerprints": self._fingerprints(),
        }
        return {"built": built}

    def attach(self, groups: list[dict[str, Any]]) -> dict[str, Any]:
        """Maps the shared memory, and resets every new env into it. Gives any notices."""
        memory = mmap.mmap(self._arrays_file, 0)
        self._groups = [[] for _ in groups]
        # The actor gives a host neighbouring rows of each group, and numbers them in order.
        in_order = [unit for _, unit in sorted(self._units.items())]
        runs = itertools.groupby(in_order, lambda unit: (unit.group, unit.is_vector and unit))
        for (group, is_vector), run in runs:
            units = list(run)
            rows = slice(units[0].row, units[-1].row + units[-1].size)
            buffers = Buffers(memory, groups[group], units[0], rows)
            stepper = VectorEnv(units[0], buffers) if is_vector else SingleEnvs(units, buffers)
            self._groups[group].append(stepper)
            self._steppers.update(dict.fromkeys(units, stepper))
        return {"attached": sorted({notice for unit in in_order for notice in unit.notices})}

    def step(self, group: int) -> dict[int, Measures]:
        measured: dict[int, Measures] = {}
        for envs in self._groups[group]:
            envs.step(measured)
        return measured

    def open(self, openings: list[dict[str, Any]]) -> str:
        """Resets each unit into the episode that the actor has chosen."""
        for opening in openings:
            unit = self._units[opening["unit"]]
            unit.direct(opening["seed"], opening["episode"])
            self._steppers[unit].reset(unit)
        return "done"

    def render(self, unit: int, place: int) -> dict[str, Any]:
        """The pixels go into the status file, after the status."""
        frame = rendering.frame_of(self._units[unit], place)
        os.pwrite(self._status_file, frame.tobytes(), self.status.nbytes)
        return {"frame": {"height": frame.shape[0], "width": frame.shape[1]}}

    def close(self) -> None:
        while self._units:
            self._units.popitem()[1].close()

    def _fingerprints(self) -> dict[str, str]:
        modules = self._maker.modules | {unit.module for unit in self._units.values()}
        return fingerprints.of_modules(modules, self._paths) | self._version
