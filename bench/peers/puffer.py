"""PufferLib's PPO. It does less than the others: it never resets its LSTM when an episode ends."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import pufferlib
import torch
from pufferlib import emulation, models, pufferl, vector
from torch import nn

import envs
from peers.trial import Trial
from workloads import Training


def main() -> None:
    trial = Trial()
    workload = trial.workload
    # An env worker takes the second core, as it spins while it waits.
    torch.set_num_threads(2 if workload.is_heavy or workload.is_batched else 1)
    env = make_env(workload)
    try:
        policy = make_policy(workload, env.driver_env)
        trial.check_network(policy)
        trainer = QuietTrainer(make_config(workload), env, policy)
        # This thread only feeds the dashboard, and would keep the process from ending.
        trainer.utilization.stop()
        # The trainer allows TF32, which some CPUs have.
        torch.set_float32_matmul_precision("highest")
        while not trial.finished:
            trainer.evaluate()
            trainer.train()
            trial.record_update(trainer.global_step)
    finally:
        env.close()


def make_env(workload: Training) -> Any:
    if workload.is_batched:
        return NativeCartPole(workload.envs)
    factory = partial(emulate, getattr(envs, workload.env))
    if workload.is_heavy or workload.envs == 1:
        return vector.make(factory, backend=vector.Serial, num_envs=workload.envs)
    return vector.make(
        factory, backend=vector.Multiprocessing, num_envs=workload.envs, num_workers=1
    )


def make_policy(workload: Training, env: Any) -> Any:
    width = workload.width
    if workload.channels:
        policy = models.Convolutional(
            env, framestack=workload.channels, flat_size=workload.inputs, hidden_size=width
        )
    else:
        policy = models.Default(env, hidden_size=width)
        # In place of GELU, which costs more. A Dict arrives flat, and need not be split again.
        policy.encoder = nn.Sequential(nn.Linear(workload.inputs, width), nn.ReLU())
        policy.is_dict_obs = False
    return models.LSTMWrapper(env, policy, input_size=width, hidden_size=width)


def make_config(workload: Training) -> dict[str, Any]:
    # `load_config` parses the command line too, and would reject our arguments.
    del sys.argv[1:]
    return {
        **pufferl.load_config("default")["train"],
        "env": workload.name,
        "device": "cpu",
        "use_rnn": True,
        "batch_size": workload.batch,
        "bptt_horizon": workload.rollout,
        "minibatch_size": workload.minibatch,
        "update_epochs": workload.epochs,
        # The default, Muon, costs more, and its learning rate is too high for Adam.
        "optimizer": "adam",
        "learning_rate": 3e-4,
        "total_timesteps": 10**12,
        "checkpoint_interval": 10**12,
    }


def emulate(factory: Callable[[], object], buf: object = None, seed: int | None = None) -> Any:
    return emulation.GymnasiumPufferEnv(factory(), buf=buf, seed=seed)


class QuietTrainer(pufferl.PuffeRL):
    """Spends no time on drawing its dashboard."""

    def print_dashboard(self, clear: bool = False) -> None:
        pass


class NativeCartPole(pufferlib.PufferEnv):
    """The batched env behind PufferLib's native interface, its fastest."""

    def __init__(self, num_envs: int) -> None:
        self._env = envs.BatchedCartPole(num_envs)
        self.single_observation_space = self._env.single_observation_space
        self.single_action_space = self._env.single_action_space
        self.num_agents = self.agents_per_batch = num_envs
        super().__init__()

    def reset(self, seed: int | None = None) -> tuple[Any, ...]:
        self.observations, _ = self._env.reset(seed=seed)
        return self.observations, []

    def step(self, actions: Any) -> tuple[Any, ...]:
        result = self._env.step(actions)[:4]
        self.observations, self.rewards, self.terminals, self.truncations = result
        return *result, []

    def close(self) -> None:
        self._env.close()


if __name__ == "__main__":
    main()
