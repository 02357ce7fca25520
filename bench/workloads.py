"""The work that every contender is given. Troupe's side of it is in the configs beside this."""

from dataclasses import dataclass, replace
from typing import NamedTuple


@dataclass(frozen=True)
class Training:
    """Recurrent PPO with Adam in float32: an encoder, one LSTM layer and linear heads."""

    name: str
    title: str
    envs: int
    minibatch: int
    # Of the encoder's output and of the LSTM.
    width: int
    # Each peer builds the network from its own parts; the count shows that they all agree.
    parameters: int
    rollout: int = 32
    epochs: int = 1

    @property
    def batch(self) -> int:
        return self.envs * self.rollout


class Shape(NamedTuple):
    """The input of workload R, the recurrent encoder alone."""

    steps: int
    envs: int
    size: int
    layers: int


V = Training("v", "V, Gymnasium env", envs=64, minibatch=1024, width=128, parameters=132_867)
V_BATCHED = replace(V, name="v-batched", title="V, NumPy-batched env")
P = Training("p", "P", envs=32, minibatch=512, width=512, parameters=2_700_453)
TRAININGS = {training.name: training for training in (V, V_BATCHED, P)}

# Workload E: an untrained policy of V or of P plays this many episodes.
EVALUATIONS = {V: 20_000, P: 400}
EVALUATION_ENVS = 16

SPRINT_RETURN = 400
SPRINT_SEEDS = 5

# Workload N: one optimiser step of ResNet-18 on this many frames.
RESNET_FRAMES = 128
RESNET_PARAMETERS = 5_027_493

SHAPES = (Shape(128, 16, 512, 2), Shape(32, 64, 128, 1), Shape(64, 8, 32, 2))
CELLS = ("gru", "lstm")
THREADS = (1, 2)
RESET_RATE = 1 / 25
