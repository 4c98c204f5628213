"""What a runtime might do to its worker."""

import ctypes
import os
import sys
import time
from pathlib import Path


def echo(value):
    return value


def process_id():
    return os.getpid()


def sleep(seconds):
    time.sleep(seconds)


def chatter():
    print("\0" * 100, flush=True)
    os.write(1, os.urandom(200_000))
    ctypes.CDLL(None).puts(b"from C")
    return "intact" + sys.stdin.read()


def segfault():
    print("last words")
    ctypes.string_at(1)


def hoard():
    held = b"x" * 2**29
    time.sleep(60)
    return len(held)


def hang_holding_the_gil(path):
    Path(path).write_text(str(os.getpid()))
    ctypes.PyDLL(None).sleep(120)
