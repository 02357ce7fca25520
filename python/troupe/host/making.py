"""From the config's `env` table to envs."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any

from troupe.host.adapters import OldGym, is_old_gym
from troupe.host.errors import SetupError, which_python


class Maker:
    def __init__(self, config: dict[str, Any], renders: bool) -> None:
        self._kwargs: dict[str, Any] = config["kwargs"]
        self.leave_out: list[str] = config["leave_out"]
        self.mask_source: str = config["action_mask"]
        self._wrappers = [
            functools.partial(_find(wrapper["id"], "env.wrappers"), **wrapper["kwargs"])
            for wrapper in config["wrappers"]
        ]
        names = [config["factory"], *(wrapper["id"] for wrapper in config["wrappers"])]
        self.modules = {name.partition(":")[0] for name in names if name}
        self._parameters: set[str] = set()
        self._factory: Callable[..., Any]
        if config["id"] is not None:
            self._factory = functools.partial(_make_by_id, config["id"])
        else:
            self._factory = _find(config["factory"], "env.factory")
            # Compiled callables may have no signature, and then are told nothing.
            with contextlib.suppress(ValueError):
                self._parameters = set(inspect.signature(self._factory).parameters)
        if renders and (config["id"] is not None or "render_mode" in self._parameters):
            self._kwargs["render_mode"] = "rgb_array"

    def takes(self, name: str) -> bool:
        """Whether Troupe's value for `name` would reach the factory."""
        return name in self._parameters and name not in self._kwargs

    def catalogue(self) -> list[tuple[str, int]]:
        """From the factory's `scenes`: names, a dict of their episodes, or a function."""
        given = self._attribute("scenes", [])
        # A set's order differs from process to process.
        given = sorted(given) if isinstance(given, (set, frozenset)) else given
        with contextlib.suppress(TypeError):
            pairs = given.items() if isinstance(given, Mapping) else ((name, 0) for name in given)
            scenes = [(name, operator.index(episodes)) for name, episodes in pairs]
            if not isinstance(given, str) and all(isinstance(n, str) and e >= 0 for n, e in scenes):
                return scenes
        raise SetupError(
            "the factory's `scenes` must be a list of names, or a dict from each name to its "
            f"number of episodes, and not {given!r:.200}"
        )

    def version(self) -> dict[str, str]:
        """The fingerprint of whatever the factory's `version` stands for, such as its data."""
        version = self._attribute("version", None)
        return {} if version is None else {"the factory's `version`": str(version)}

    def _attribute(self, name: str, default: Any) -> Any:
        value = getattr(self._factory, name, default)
        return value() if callable(value) else value

    def make(self, **context: Any) -> Any:
        """Gives the factory those parts of `context` that it names."""
        if context["scenes"] and not self.takes("scenes"):
            raise SetupError("there are scenes to play, but the factory has no `scenes` parameter")
        told = {name: value for name, value in context.items() if self.takes(name)}
        env = self._factory(**told, **self._kwargs)
        if not (hasattr(env, "reset") and hasattr(env, "step")):
            raise SetupError(f"the factory returned {env!r}, which is not an env")
        for wrap in self._wrappers:
            env = wrap(env)
        return OldGym(env) if is_old_gym(env) else env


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
    except TypeError as error:
        if "render_mode" not in str(error):
            raise
        raise SetupError(f"{env_id!r} cannot render: it takes no `render_mode`") from error


def _find(name: str, key: str) -> Any:
    """What `module:attribute` refers to."""
    module, _, attribute = name.partition(":")
    if module.endswith(".py"):
        raise SetupError(f"`{key}` takes a module's name: leave out the .py of {module!r}")
    found = imported = _import(module, key)
    for part in attribute.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise SetupError(f"`{key}`: {imported!r} has no function or class {attribute!r}")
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
