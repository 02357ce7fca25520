"""The client of `troupe.v1.Query` and `troupe.v1.Control`. It needs NumPy and grpcio."""

from troupe.client.agent import Agent
from troupe.client.calls import TroupeError
from troupe.client.client import Client, connect
from troupe.client.training import Run, train

__all__ = ["Agent", "Client", "Run", "TroupeError", "connect", "train"]
