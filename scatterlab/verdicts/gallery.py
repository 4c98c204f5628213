"""An older name for `scatterlab.gallery`, kept so that programs that import it still work."""

from scatterlab.gallery.entries import *

if __name__ == "__main__":
    print_table()
