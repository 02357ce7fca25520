"""sb3-contrib on `examples/minigrid-pixels.toml`, with that config's sizes and settings.

It prints the mean return of the last 100 episodes, and the seconds taken.
"""

import sys
import time
from typing import Any

import numpy as np
import torch
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env


def pixels(env: Any) -> Any:
    return ImgObsWrapper(RGBImgPartialObsWrapper(env))  # type: ignore[no-untyped-call]


def main(steps: str, seed: str) -> None:
    torch.set_num_threads(2)
    model = RecurrentPPO(
        "CnnLstmPolicy",
        make_vec_env("MiniGrid-Empty-Random-6x6-v0", 16, int(seed), wrapper_class=pixels),
        learning_rate=2e-4,
        gamma=0.9,
        n_steps=32,
        batch_size=128,
        n_epochs=4,
        ent_coef=0.01,
        seed=int(seed),
        device="cpu",
        policy_kwargs={
            "features_extractor_kwargs": {"features_dim": 128},
            "lstm_hidden_size": 256,
            "shared_lstm": True,
            "enable_critic_lstm": False,
        },
    )
    started = time.perf_counter()
    model.learn(int(steps))
    print(np.mean([each["r"] for each in model.ep_info_buffer]), time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
