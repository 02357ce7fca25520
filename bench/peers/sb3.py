"""sb3-contrib's RecurrentPPO, with one LSTM shared by the policy and the value."""

from typing import Any

import torch
from gymnasium.spaces import Dict, flatdim
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

import envs
from peers.trial import Trial
from workloads import Training


def main() -> None:
    trial = Trial()
    model = build(trial.workload, trial.workload.envs)
    trial.check_network(model.policy)
    model.learn(total_timesteps=10**12, callback=Recorder(trial), log_interval=None)


def build(workload: Training, env_count: int) -> RecurrentPPO:
    if workload.is_batched:
        raise SystemExit("sb3-contrib does not take Gymnasium's vector envs")
    torch.set_num_threads(2)
    env = DummyVecEnv([getattr(envs, workload.env)] * env_count)
    return RecurrentPPO(
        "MultiInputLstmPolicy" if isinstance(env.observation_space, Dict) else "MlpLstmPolicy",
        env,
        n_steps=workload.rollout,
        batch_size=workload.minibatch,
        n_epochs=workload.epochs,
        device="cpu",
        policy_kwargs={
            "features_extractor_class": NatureCNN if workload.channels else LinearEncoder,
            "features_extractor_kwargs": {"features_dim": workload.width},
            "lstm_hidden_size": workload.width,
            "shared_lstm": True,
            "enable_critic_lstm": False,
            "net_arch": [],
        },
    )


class LinearEncoder(BaseFeaturesExtractor):
    def __init__(self, observation_space: Any, features_dim: int) -> None:
        super().__init__(observation_space, features_dim)
        self.linear = nn.Linear(flatdim(observation_space), features_dim)

    def forward(self, observations: Any) -> torch.Tensor:
        if isinstance(observations, dict):
            observations = torch.cat([*observations.values()], 1)
        return torch.relu(self.linear(observations))


class Recorder(BaseCallback):
    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self._trial = trial

    def _on_rollout_start(self) -> None:
        # No hook follows an update, but every step before a rollout has been trained on.
        if self.model.num_timesteps > 0:
            self._trial.record_update(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return not self._trial.finished


if __name__ == "__main__":
    main()
