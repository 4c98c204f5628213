"""An older name for `scatterlab.gallery`, kept so that programs that import it still work."""

from scatterlab.gallery.entries import *  # noqa: F403

if __name__ == "__main__":
    print_table()  # noqa: F405
