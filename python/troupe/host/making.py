"""From the config's `env` table to envs."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from troupe.host.errors import SetupError, which_python


class Maker:
    def __init__(self, config: dict[str, Any]) -> None:
        self._kwargs: dict[str, Any] = config["kwargs"]
        self._wrappers = [
            functools.partial(_find(wrapper["id"], "env.wrappers"), **wrapper["kwargs"])
            for wrapper in config["wrappers"]
        ]
        self._parameters: set[str] = set()
        self._factory: Callable[..., Any]
        if config["id"] is not None:
            self._factory = functools.partial(_make_by_id, config["id"])
        else:
            self._factory = _find(config["factory"], "env.factory")
            # Compiled callables may have no signature, and then are told nothing.
            with contextlib.suppress(ValueError):
                self._parameters = set(inspect.signature(self._factory).parameters)

    def takes(self, name: str) -> bool:
        """Whether Troupe's value for `name` would reach the factory."""
        return name in self._parameters and name not in self._kwargs

    def catalogue(self) -> list[str]:
        """The factory's `scenes` attribute: names, or a function that gives them."""
        scenes = getattr(self._factory, "scenes", [])
        names = scenes() if callable(scenes) else scenes
        # A set's order differs from process to process.
        names = sorted(names) if isinstance(names, (set, frozenset)) else names
        if not isinstance(names, str):
            names = list(names)
            if all(isinstance(name, str) for name in names):
                return list(names)
        raise SetupError(f"the factory's `scenes` must be a list of strings, not {names!r}")

    def make(self, **context: Any) -> Any:
        """Gives the factory those parts of `context` that it names."""
        if context["scenes"] and not self.takes("scenes"):
            raise SetupError("the run has scenes, but the factory has no `scenes` parameter")
        told = {name: value for name, value in context.items() if self.takes(name)}
        env = self._factory(**told, **self._kwargs)
        if not (hasattr(env, "reset") and hasattr(env, "step")):
            raise SetupError(f"the factory returned {env!r}, which is not an env")
        for wrap in self._wrappers:
            env = wrap(env)
        return env


def _make_by_id(env_id: str, /, **kwargs: Any) -> Any:
    import gymnasium

    module, colon, _ = env_id.partition(":")
    if colon:
        _import(module, "env.id")
    try:
        # The checker only looks at the first step, but slows every one.
        return gymnasium.make(env_id, **{"disable_env_checker": True, **kwargs})
    except gymnasium.error.Error as error:
        raise SetupError(f"`env.id` is {env_id!r}: {error}") from error


def _find(name: str, key: str) -> Any:
    """What `module:attribute` refers to."""
    module, _, attribute = name.partition(":")
    found: Any = _import(module, key)
    for part in attribute.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise SetupError(f"`{key}`: module {module!r} has no function or class {attribute!r}")
    return found


def _import(module: str, key: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        # If it is something that the module imports, the traceback shows where.
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise SetupError(
            f"`{key}`: there is no module {module!r}, beside the config or installed. "
            + which_python()
        ) from error
