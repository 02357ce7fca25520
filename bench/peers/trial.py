"""What the training peers share: their arguments, their time limit and their metrics file."""

import argparse
import json
import time
from pathlib import Path

from torch import nn

from workloads import TRAININGS


class Trial:
    """One timed run, which writes `metrics.jsonl` into the working folder as Troupe would."""

    def __init__(self) -> None:
        parser = argparse.ArgumentParser()
        parser.add_argument("workload", choices=TRAININGS)
        parser.add_argument("--seconds", type=float, required=True)
        arguments = parser.parse_args()
        self.workload = TRAININGS[arguments.workload]
        self.finished = False
        self._seconds: float = arguments.seconds
        self._first_update_at = 0.0
        self._updates = 0

    def check_network(self, network: nn.Module) -> None:
        count = sum(parameter.numel() for parameter in network.parameters())
        if count != self.workload.parameters:
            raise ValueError(f"{count} parameters, not {self.workload.parameters}, in {network}")

    def record_update(self, step: int) -> None:
        """Notes that an update has just ended, with `step` env steps trained on in all."""
        now = time.perf_counter()
        if self._updates == 0:
            self._first_update_at = now
        self._updates += 1
        seconds = now - self._first_update_at
        self.finished = seconds >= self._seconds
        with Path("metrics.jsonl").open("a") as file:
            print(
                json.dumps({"step": step, "seconds": seconds, "update": self._updates}), file=file
            )
