"""An env with many kinds of observation and action."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

GOODS = (1040, 2210, 7005)
CUSTOMERS = 10
Tree = dict[str, Any]


class Market(gymnasium.Env[Tree, Tree]):
    """Serve ten customers: the right good, extras and packing, at half of what each can pay."""

    observation_space = spaces.Dict(
        wanted=spaces.Box(0, 9999, (), np.int64),
        shelf=spaces.Box(0, 9999, (2,), np.int64),
        purse=spaces.Box(0, 1000, (1,)),
        queue=spaces.Box(0, 100, (1,), np.int32),
        hour=spaces.Box(0, CUSTOMERS, (1,)),
        extras=spaces.Discrete(4),
        parcels=spaces.Box(0, 9, (), np.int64),
        weight=spaces.Box(0, 30, (1,)),
        remark=spaces.Text(40),
    )
    action_space = spaces.Dict(
        good=spaces.Discrete(3),
        extras=spaces.MultiBinary(2),
        packing=spaces.MultiDiscrete([3, 3]),
        price=spaces.Box(0, 500, (1,)),
    )

    def reset(self, *, seed: int | None = None, options: Tree | None = None) -> tuple[Tree, Tree]:
        super().reset(seed=seed)
        self.served = 0
        return self.next_customer(), {}

    def step(self, action: Tree) -> tuple[Tree, float, bool, bool, Tree]:
        customer, good = self.customer, GOODS[action["good"]]
        if good not in customer["shelf"] or not self.action_space.contains(action):
            raise ValueError(f"{action} is not allowed")
        marks = [
            good == customer["wanted"],
            action["extras"] @ [2, 1] == customer["extras"],
            list(action["packing"]) == [min(customer["parcels"], 2), customer["weight"][0] // 10],
            max(0, 1 - abs(action["price"][0] - customer["purse"][0] / 2) / 250),
        ]
        self.served += 1
        reward = float(np.mean(marks)) / CUSTOMERS
        return self.next_customer(), reward, self.served == CUSTOMERS, False, {}

    def action_masks(self) -> dict[str, NDArray[np.bool_]]:
        """Only what is on the shelf can be sold. Each extra has two options."""
        return {
            "good": np.isin(GOODS, self.customer["shelf"]),
            "extras": np.ones((2, 2), bool),
            "packing": np.ones((2, 3), bool),
        }

    def next_customer(self) -> Tree:
        shelf = self.np_random.permutation(GOODS)[:2]
        self.customer = {
            "wanted": shelf[self.np_random.integers(2)],
            "shelf": shelf,
            "purse": self.np_random.uniform(0, 1000, 1).astype(np.float32),
            "queue": self.np_random.integers(0, 100, 1, np.int32),
            "hour": np.array([self.served], np.float32),
            "extras": self.np_random.integers(4),
            "parcels": self.np_random.integers(4),
            "weight": self.np_random.uniform(0, 29.9, 1).astype(np.float32),
            "remark": "Lovely weather",
        }
        return self.customer
