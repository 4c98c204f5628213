"""A call as one web page that hovers and steps with no Python and no network."""

from __future__ import annotations

import html
import json

from scatterlab.calls.bundle import bundle
from scatterlab.calls.call import Call
from scatterlab.calls.display import call_html, call_text
from scatterlab.calls.form import form_of
from scatterlab.calls.scene import Scene

_SHUFFLES = 4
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
    scenes = [scene.to_json()]
    if scenes[0].get("order") and scenes[0]["page"] == [0, scenes[0]["total"]]:
        for _ in range(_SHUFFLES):
            scene = scene.shuffled()
            scenes.append(scene.to_json())
    content = json.dumps({"form": form_of(call), "scenes": scenes}, separators=(",", ":"))
    return _PAGE.format(
        title=html.escape(call_text(call)),
        fallback=call_html(call),
        scenes=content.replace("<", "\\u003c"),
        script=bundle("page.js"),
    )
