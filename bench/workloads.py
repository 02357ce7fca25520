"""The work that every contender is given. Troupe's side of it is in the configs beside this."""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

# Of the three convolutions on one channel, and of what each further channel adds.
CONVOLUTION_PARAMETERS, PER_CHANNEL = 71_840, 2_048


@dataclass(frozen=True)
class Training:
    """Recurrent PPO with Adam in float32: an encoder, one LSTM layer and linear heads."""

    name: str
    title: str
    # A factory in `envs`.
    env: str
    envs: int
    minibatch: int
    # Of the encoder's output and of the LSTM.
    width: int
    # Into the encoder's linear layer, and out of the action head.
    inputs: int = 2
    outputs: int = 2
    # Of frames; a vector has none.
    channels: int = 0
    is_continuous: bool = False
    rollout: int = 32
    epochs: int = 1
    # For Troupe alone.
    settings: tuple[str, ...] = ()
    # Its budget counts its start, which a peer's does not.
    start_seconds: int = 0

    @property
    def batch(self) -> int:
        return self.envs * self.rollout

    @property
    def is_batched(self) -> bool:
        return self.env == "BatchedCartPole"

    @property
    def is_heavy(self) -> bool:
        """Whether the network costs so much more than the envs that peers give it both cores."""
        return self.width >= 512

    @property
    def parameters(self) -> int:
        """Each peer builds the network from its own parts; the count shows that they all agree."""
        convolutions = self.channels and CONVOLUTION_PARAMETERS + PER_CHANNEL * (self.channels - 1)
        lstm = 8 * self.width * (self.width + 1)
        heads = (self.width + 1) * (self.outputs + 1) + self.is_continuous * self.outputs
        return convolutions + (self.inputs + 1) * self.width + lstm + heads

    def troupe_arguments(self) -> list[str]:
        if self in HEADLINES:
            return [f"bench/{self.name}.toml"]
        settings = {
            "env.factory": f"envs:{self.env}",
            "network.mlp": [self.width],
            "network.hidden": self.width,
            "network.cnn_features": self.width,
            "network.cnn_norm": "false",
            "ppo.rollout": self.rollout,
            "ppo.batch": self.envs,
            "ppo.minibatches": self.batch // self.minibatch,
            "ppo.epochs": self.epochs,
            "ppo.learning_rate": 3e-4,
            "fleet.envs": self.envs,
        }
        assignments = [*(f"{key}={value}" for key, value in settings.items()), *self.settings]
        return ["bench/v.toml", *(f"--set={assignment}" for assignment in assignments)]


class Shape(NamedTuple):
    """The input of workload R, the recurrent encoder alone."""

    steps: int
    envs: int
    size: int
    layers: int


V = Training("v", "V, Gymnasium env", "cartpole", envs=64, minibatch=1024, width=128)
V_BATCHED = replace(V, name="v-batched", title="V, NumPy-batched env", env="BatchedCartPole")
P = Training("p", "P", "Frames", 32, 512, 512, inputs=64 * 4 * 4, outputs=4, channels=1)
HEADLINES = (V, V_BATCHED, P)
# Of acting and training, for each step.
FLOPS = {V: 1.05e6, V_BATCHED: 1.05e6, P: 37.9e6}


def _vary(base: Training, title: str, **changes: Any) -> Training:
    return replace(base, name=re.sub(r"\W+", "-", title.lower()), title=title, **changes)


# Each differs from a headline in one way.
SIZES = (
    _vary(V, "Hidden size 32", width=32),
    _vary(V, "Hidden size 1,024", width=1024, start_seconds=5),
    _vary(V, "1 env", envs=1, minibatch=32),
    _vary(V_BATCHED, "4,096 batched envs", envs=4096, minibatch=16_384, start_seconds=3),
    _vary(V, "Rollouts of 8", rollout=8, minibatch=256),
    _vary(V, "Rollouts of 256", rollout=256, minibatch=8192),
    _vary(V, "4 epochs", epochs=4),
    _vary(V, "A reset at every step", env="Fleeting"),
    _vary(V, "No resets", env="Endless"),
    _vary(V, "A Dict of 50 leaves", env="ManyLeaves", inputs=100),
    _vary(V, "Continuous actions", env="pendulum", inputs=3, outputs=1, is_continuous=True),
    _vary(
        P,
        "256×256 RGB",
        env="LargeFrames",
        envs=8,
        minibatch=128,
        inputs=64 * 28 * 28,
        channels=3,
        start_seconds=15,
    ),
)
# Troupe alone: its default processes, threads and checkpoints, beside other choices.
_CHOICES = {
    V: ("fleet.actors=2", "fleet.workers=2", "fleet.learner_threads=2"),
    P: ("fleet.actors=2", "fleet.learner_threads=1", "output.checkpoint_seconds=1"),
}
FLEETS = tuple(
    _vary(base, f"{base.name.upper()}, {' '.join(settings) or 'defaults'}", settings=settings)
    for base, choices in _CHOICES.items()
    for settings in ((), *((choice,) for choice in choices))
) + tuple(
    _vary(V, f"V, {count} actors", settings=(f"fleet.actors={count}",), start_seconds=count // 2)
    for count in (16, 64)
)
TRAININGS = {training.name: training for training in (*HEADLINES, *SIZES, *FLEETS)}

# Workload E: an untrained policy of V or of P plays this many episodes.
EVALUATIONS = {V: 20_000, P: 400}
EVALUATION_ENVS = 16

SPRINT_RETURN = 400
SPRINT_SEEDS = 5

# Workload U: one update of each network, which has this many parameters.
UPDATES = {"v": V.parameters, "p": P.parameters, "resnet18": 7_129_317}

SHAPES = (Shape(128, 16, 512, 2), Shape(32, 64, 128, 1), Shape(64, 8, 32, 2))
CELLS = ("gru", "lstm")
THREADS = (1, 2)
RESET_RATE = 1 / 25
