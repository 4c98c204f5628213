from __future__ import annotations

import json
from pathlib import Path

from scatterlab.calls.storage import call_from_json


def load(path):
    return call_from_json(json.loads(Path(path).read_bytes()))
