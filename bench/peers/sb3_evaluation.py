"""Stable-Baselines3's `evaluate_policy`, on a new policy. It prints its steps in a second."""

import sys
import time

from stable_baselines3.common.evaluation import evaluate_policy

from peers.sb3 import build
from workloads import EVALUATION_ENVS, TRAININGS


def main(workload: str, episodes: str) -> None:
    model = build(TRAININGS[workload], EVALUATION_ENVS)
    started = time.perf_counter()
    _, lengths = evaluate_policy(
        model, model.get_env(), int(episodes), deterministic=False, return_episode_rewards=True
    )
    print(sum(lengths) / (time.perf_counter() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
