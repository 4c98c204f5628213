"""Time `import scatterlab` beside `import torch`, each in fresh interpreters, taking turns.

    python benchmarks/imports.py [--rounds N]

Exits 1 if scatterlab takes more than 1/8 of torch's time.
"""

import argparse
import statistics
import subprocess
import sys

TARGET = 1 / 8


def seconds_to_import(package):
    script = f"import time; start = time.perf_counter(); import {package}; print(time.perf_counter() - start)"
    return float(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    packages = ("scatterlab", "scatterlab; scatterlab.scatter([0.0], 0, [0], 1.0).result()", "numpy", "torch")
    rounds = [[seconds_to_import(package) for package in packages] for _ in range(parser.parse_args().rounds)]
    medians = dict(zip(packages, map(statistics.median, zip(*rounds))))
    for package, seconds in medians.items():
        print(f"{seconds * 1000:7.0f} ms  import {package}")
    ratio = medians["scatterlab"] / medians["torch"]
    print(f"scatterlab takes 1/{1 / ratio:.1f} of torch's time (target 1/8): {'ok' if ratio <= TARGET else 'MISSED'}")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
