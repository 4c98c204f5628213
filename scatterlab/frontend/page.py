"""A call as one web page that hovers and steps with no Python and no network."""

from __future__ import annotations

import html
import json

from scatterlab.calls.call import Call
from scatterlab.calls.display import call_html, call_text
from scatterlab.editor.array_windows import Window, window_on
from scatterlab.editor.form import form_of
from scatterlab.editor.scene import RESULT, Scene
from scatterlab.frontend.bundle import bundle

_SHUFFLES = 4
_MAX_WHOLE = 2048
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title>
</head>
<body>
<div id="scatterlab">{fallback}</div>
<script type="application/json" id="scatterlab-scenes">{scenes}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def call_page(call: Call) -> str:
    scene = Scene(call)
    # A page cannot ask for more, so it shows whole what the Lab would show in parts.
    first = scene.cells_of(0) if scene.total else {}
    first[next(iter(scene.arrays))] = first.get(RESULT, 0)
    windows = {
        name: Window(whole=True) if array.size <= _MAX_WHOLE else window_on(array.shape, first.get(name, 0))
        for name, array in scene.arrays.items()
    }
    scenes = [scene.to_json(windows, most=_MAX_WHOLE)]
    if scenes[0].get("order") and scene.total <= _MAX_WHOLE:
        for _ in range(_SHUFFLES):
            scene = scene.shuffled()
            scenes.append(scene.to_json(windows, most=_MAX_WHOLE))
    content = json.dumps({"form": form_of(call), "scenes": scenes}, separators=(",", ":"))
    return _PAGE.format(
        title=html.escape(call_text(call)),
        fallback=call_html(call),
        scenes=content.replace("<", "\\u003c"),
        script=bundle("page.js"),
    )
