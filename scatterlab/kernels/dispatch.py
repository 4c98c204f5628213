"""Choose the kernel for a list of writes."""

from __future__ import annotations

import numpy as np

from scatterlab.kernels import reference
from scatterlab.kernels.writes import Writes


def apply(writes: Writes) -> np.ndarray:
    """A new array: the data after the writes, applied in order."""
    return reference.apply(writes)
