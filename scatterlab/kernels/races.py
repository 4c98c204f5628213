"""An older name for `scatterlab.teaching`, kept so that programs that import it still work."""

from scatterlab.teaching.races import *  # noqa: F403
