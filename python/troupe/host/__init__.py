"""Runs Python envs for an actor. It needs Python 3.9 and NumPy, and Gymnasium only for `env.id`."""
