"""Which ONNX Runtime packages an environment has. It does not import the runtime, which a clash may have broken."""

from __future__ import annotations

from importlib import metadata


def installed() -> dict[str, str]:
    found = {}
    for package in metadata.distributions():
        name = package.metadata["Name"] or ""
        if name.startswith("onnxruntime") and "onnxruntime/__init__.py" in map(str, package.files or ()):
            found[name] = package.version
    return found
