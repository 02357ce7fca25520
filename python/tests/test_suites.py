"""Other people's envs train with nothing but an id, or a factory of two lines."""

import math
import shutil
from pathlib import Path

import pytest

IDS = [
    "Blackjack-v1",
    "CliffWalking-v1",
    "FrozenLake-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "Pendulum-v1",
    "Taxi-v4",
    "minigrid:MiniGrid-DoorKey-5x5-v0",
    "minigrid:MiniGrid-MemoryS9-v0",
    "minigrid:BabyAI-GoToRedBall-v0",
    "popgym:popgym-AutoencodeEasy-v0",
    "popgym:popgym-BattleshipEasy-v0",
    "popgym:popgym-ConcentrationEasy-v0",
    "popgym:popgym-CountRecallEasy-v0",
    "popgym:popgym-MineSweeperEasy-v0",
    "ale_py:ALE/Breakout-v5",
    "ale_py:ALE/Pong-v5",
    "Ant-v5",
    "HalfCheetah-v5",
    "Hopper-v5",
]
POOLS = ["CartPole-v1", "Pendulum-v1", "Pong-v5"]
ENVS = {id: f"env.id = '{id}'" for id in IDS} | {
    f"EnvPool {task}": f"env.factory = 'pools:make'\nenv.kwargs.task = '{task}'" for task in POOLS
}
SHORT = (
    "steps = 96\nfleet = { envs = 4, actors = 1 }\nppo = { batch = 4, rollout = 8, epochs = 1 }\n"
)


@pytest.mark.parametrize("name", ENVS)
def test_it_trains_for_a_few_updates(sandbox, name):
    shutil.copy(Path(__file__).with_name("pools.py"), sandbox.folder)
    assert sandbox.train(SHORT + ENVS[name])["finished"]
    assert math.isfinite(sandbox.metrics()[-1]["value_loss"])
    assert "Traceback" not in sandbox.last.log()
