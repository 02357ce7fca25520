"""Failures, worded for the user."""

from __future__ import annotations

import sys
import traceback


class SetupError(Exception):
    """A mistake that the message explains in full, so that a traceback would only hide it."""


def describe(error: BaseException) -> str:
    if isinstance(error, SetupError):
        return str(error)
    text = _traceback(error).strip()
    return f"{text}\n{which_python()}" if isinstance(error, ImportError) else text


def which_python() -> str:
    return f"Envs run on {sys.executable}; `--python` chooses another interpreter."


def _traceback(error: BaseException) -> str:
    """Without the host's own frames, unless there are no others."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("troupe.host"):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))
