"""An older name for `scatterlab.timing`, kept so that programs that import it still work."""

from scatterlab.timing import *  # noqa: F403
