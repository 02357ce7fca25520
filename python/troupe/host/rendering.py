"""An env's picture of itself."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from troupe.host.errors import SetupError
from troupe.host.unit import STEP, Unit

_MAX_SIDE = 8192


def frame_of(unit: Unit, place: int) -> NDArray[np.uint8]:
    """`place` picks one env of a vector env."""
    unit.announce(STEP)
    try:
        given = unit.env.render() if hasattr(unit.env, "render") else None
    except NotImplementedError:
        given = None
    if given is None:
        raise SetupError(
            "its `render()` gives no frame. It must return H x W x 3 bytes, and a factory can take "
            '`render_mode` to be told "rgb_array"'
        )
    frame = np.asarray(given[place] if unit.is_vector else given)
    is_picture = frame.ndim == 3 and frame.shape[2] in (3, 4) and frame.dtype == np.uint8
    if not is_picture or not 0 < min(frame.shape) <= max(frame.shape) <= _MAX_SIDE:
        raise SetupError(
            f"its `render()` gives {frame.dtype} {frame.shape}, and not H x W x 3 bytes with sides "
            f"of up to {_MAX_SIDE}"
        )
    return frame[..., :3]
