"""Workload S: a peer, named by the argument, learns V's env with the best settings found for it.

It trains until it is ended from outside. Its envs write the mean return to `metrics.jsonl`.
"""

import json
import sys
from collections import deque
from pathlib import Path
from typing import Any

import gymnasium
import torch

import envs
from workloads import SPRINT_RETURN, V

RETURNS: deque[float] = deque(maxlen=100)


class Scored(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self) -> None:
        super().__init__(envs.cartpole())
        self._steps = 0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._steps += 1
        if result[2] or result[3]:
            RETURNS.append(self._steps)
            self._steps = 0
            if (mean := sum(RETURNS) / len(RETURNS)) >= SPRINT_RETURN:
                Path("metrics.jsonl").write_text(json.dumps({"episode_return": mean}) + "\n")
        return result


def sb3(seed: int) -> None:
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(DummyVecEnv([Scored] * 32), gamma=0.98),
        learning_rate=3e-3,
        n_steps=32,
        batch_size=512,
        n_epochs=4,
        gamma=0.98,
        gae_lambda=0.8,
        seed=seed,
        device="cpu",
        policy_kwargs={"lstm_hidden_size": 64, "net_arch": [64], "activation_fn": torch.nn.ReLU},
    ).learn(10**12)


def make_agents(*_: object) -> Any:
    """Not a closure, as Sample Factory pickles it."""
    from peers.samplefactory import Agents

    return Agents(gymnasium.vector.SyncVectorEnv([Scored] * V.envs))


def sample_factory(seed: int) -> None:
    from sample_factory.envs.env_utils import register_env
    from sample_factory.train import run_rl

    from peers.samplefactory import make_config

    register_env(V.name, make_agents)
    config = make_config(V)
    vars(config).update(
        seed=seed,
        serial_mode=True,
        async_rl=False,
        num_workers=1,
        normalize_input=True,
        normalize_returns=True,
        learning_rate=3e-3,
        ppo_clip_ratio=0.2,
        gamma=0.98,
        num_epochs=2,
        batch_size=512,
        num_batches_per_epoch=4,
        max_grad_norm=1.0,
    )
    run_rl(config)


if __name__ == "__main__":
    torch.set_num_threads(2)
    {"sb3-contrib": sb3, "sample-factory": sample_factory}[sys.argv[1]](int(sys.argv[2]))
