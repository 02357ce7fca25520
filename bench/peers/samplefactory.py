"""Sample Factory's APPO."""

import sys
from typing import Any

import gymnasium
import torch
from sample_factory.algo.utils.misc import LEARNER_ENV_STEPS
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.model.actor_critic import create_actor_critic
from sample_factory.train import make_runner

import envs
from peers.trial import Trial
from workloads import TRAININGS, Training


def main() -> int:
    trial = Trial()
    register_env(trial.workload.name, make_env)
    config = make_config(trial.workload)
    env = make_env(trial.workload.name, config)
    observations = gymnasium.spaces.Dict(obs=env.observation_space)
    trial.check_network(create_actor_critic(config, observations, env.action_space))
    # Only serial mode computes in this process; the other's processes take one thread each.
    torch.set_num_threads(2)

    def on_update(runner: Any, message: dict[str, int], policy: int) -> None:
        # The learner counts only what it has trained on. It also reports 0 as it starts.
        if step := message[LEARNER_ENV_STEPS]:
            trial.record_update(step)
        if trial.finished:
            # The runner's own clock would count its start-up.
            runner.cfg.train_for_env_steps = 0

    _, runner = make_runner(config)
    # `register_policy_msg_handler` would replace the runner's own handler.
    runner.policy_msg_handlers[LEARNER_ENV_STEPS].append(on_update)
    return int(runner.init() or runner.run())


def make_config(workload: Training) -> Any:
    serial = workload.is_heavy or workload.envs == 1
    settings = {
        "env": workload.name,
        "device": "cpu",
        "serial_mode": serial,
        "async_rl": not serial,
        "batched_sampling": True,
        "num_workers": 1 if serial else 2,
        # Each worker's one env is a whole batch: see `make_env`.
        "num_envs_per_worker": 1,
        "worker_num_splits": 1,
        "rollout": workload.rollout,
        "batch_size": workload.minibatch,
        "num_batches_per_epoch": workload.batch // workload.minibatch,
        "num_epochs": workload.epochs,
        "encoder_mlp_layers": workload.width,
        "encoder_conv_architecture": "convnet_atari",
        "encoder_conv_mlp_layers": workload.width,
        "nonlinearity": "relu",
        "rnn_type": "lstm",
        "rnn_size": workload.width,
        "obs_scale": 255 if workload.channels else 1,
        "adaptive_stddev": False,
        # Work that the others do not do.
        "normalize_input": False,
        "normalize_returns": False,
        "save_best_after": 10**12,
        "with_wandb": False,
    }
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    parser, _ = parse_sf_args(arguments)
    return parse_full_cfg(parser, arguments)


def make_env(name: str, config: Any, *_: object) -> Any:
    workload = TRAININGS[name]
    count = workload.envs // config.num_workers
    if count == 1:
        return getattr(envs, workload.env)()
    if workload.is_batched:
        return Agents(envs.BatchedCartPole(count))
    # Faster than Sample Factory's own batching, which makes tensors for each env at each step.
    return Agents(gymnasium.vector.SyncVectorEnv([getattr(envs, workload.env)] * count))


class Agents(gymnasium.Env[Any, Any]):
    """A vector env as the multi-agent env that batched sampling expects."""

    def __init__(self, env: envs.VectorEnv) -> None:
        self._env = env
        self.num_agents = env.num_envs
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, envs.Info]:
        return self._env.reset(seed=seed)[0], {}

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, envs.Info]:
        observations, rewards, terminated, truncated, _ = self._env.step(action)
        return observations, rewards.astype("float32"), terminated, truncated, {}


if __name__ == "__main__":
    sys.exit(main())
