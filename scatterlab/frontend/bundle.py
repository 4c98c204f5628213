"""Join the browser's ES modules into one text, since a widget or a lone page has no address to import them from."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from scatterlab.errors import ScatterError

STATIC = Path(__file__).parent / "static"

_FORMS = """Only these imports and exports can be bundled:
import { a, b as c } from "./x.js";
import sheet from "./x.css" with { type: "css" };
export const, function or class (outside the entry module), and export default expression (in it)"""
_IMPORT_NAMES = re.compile(r'import (\{[\w$,\s]*\}) from "\./([\w.-]+\.js)";')
_IMPORT_SHEET = re.compile(r'import ([\w$]+) from "\./([\w.-]+\.css)" with \{ type: "css" \};')
_EXPORT_NAME = re.compile(r"export (?=(?:const|class|(?:async )?function\*?) ([\w$]+))")
_EXPORT_DEFAULT = re.compile(r"export default (?![\s/]|(?:class|function|async\s+function)\b)")

_TOKEN = re.compile(r"""(?s)//[^\n]*|/\*.*?\*/|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'|\+\+|--|\.\.\.|(\.\s*)?[\w$#]+|\S""")
_TEMPLATE_TEXT = re.compile(r"(?s)[`}](\\.|[^\\])*?(`|\$\{)")
_REGEX = re.compile(r"/(\\.|\[(\\.|[^\]\\\n])*\]|[^/\\\[\n])+/")
_BEFORE_REGEX = re.compile(r"[-+*%&|^~!?:;,=<>(\[{}]|\$\{|\.\.\.|return|typeof|case|else|do|in|void|throw|await|yield")
_DIVISION = re.compile(r"/=?\s")


def static_text(name: str) -> str:
    """The file, unaltered. Text that would break a page's script or style element, or the bundle, is refused."""
    text = (STATIC / name).read_bytes().decode("utf-8")
    if found := re.search(r"(?i:</script|</style)|<!--|\x00|\$modules\b", text):
        raise _refusal(name, text, found.start(), f"{found[0]!r} is reserved by the page or the bundle. Reword it.")
    return text


@cache
def bundle(entry: str) -> str:
    """One module that does what the static file `entry` does. Only import and export statements are rewritten."""
    return f"const $modules = {{}};\n{_script(entry, (), {})}export default $modules.default;\n"


def _script(name: str, importers: tuple[str, ...], exports: dict[str, list[str]]) -> str:
    """Code that runs a file, after those of its imports that are not in `exports` yet."""
    text, exports[name], slot = static_text(name), [], f'$modules["{name}"]'
    if name.endswith(".css"):
        return f"{slot} = new CSSStyleSheet();\n{slot}.replaceSync({json.dumps(text, ensure_ascii=False)});\n"
    dependencies, imports, body, position = "", "", "", 0
    for start in _imports_and_exports(name, text):
        body += text[position:start]
        if found := _IMPORT_NAMES.match(text, start) or _IMPORT_SHEET.match(text, start):
            binding, file = found.groups()
            if file in (name, *importers) or not (STATIC / file).is_file():
                raise _refusal(name, text, start, f"{file} is missing, or its imports lead back to this module.")
            if file not in exports:
                dependencies += _script(file, (*importers, name), exports)
            if unknown := set(re.findall(r"[{,]\s*([\w$]+)", binding)) - set(exports[file]):
                raise _refusal(name, text, start, f"{file} has no export statement of its own for {min(unknown)}.")
            binding = re.sub(r"(?<=[\w$])\s+as\s+", ": ", binding)
            imports += f'const {binding} = $modules["{file}"];\n'
            body += ";"  # The statement before the import may lack its own.
        elif importers and (found := _EXPORT_NAME.match(text, start)):
            exports[name].append(found[1])
        elif not importers and (found := _EXPORT_DEFAULT.match(text, start)):
            body += "$modules.default = "
        else:
            raise _refusal(name, text, start, _FORMS)
        position = found.end()
    body += f"{text[position:]}\n{slot} = {{ {', '.join(exports[name])} }};"
    return f"{dependencies}await (async () => {{\n{imports}{body}\n}})();\n"


def without_comments(text: str) -> str:
    """Each line keeps its number."""
    parts, position = [], 0
    for word, start, end in _words("The bundle", text):
        if word.startswith(("//", "/*")):
            parts += [text[position:start], "\n" * word.count("\n") or " "]
            position = end
    return "".join([*parts, text[position:]])


def _imports_and_exports(name: str, text: str) -> Iterator[int]:
    """Where these keywords stand in code, and not in a comment, a string, a template or a regular expression."""
    words = _words(name, text)
    return (start for word, start, end in words if word in ("import", "export") and not text.startswith(":", end))


def _words(name: str, text: str) -> Iterator[tuple[str, int, int]]:
    """Each token of a script, with its start and its end."""
    position, previous = 0, ";"
    opened: list[str] = []
    while token := _TOKEN.search(text, position):
        word, start = token[0], token.start()
        opener = opened.pop() if word in (")", "}") and opened else None
        if word == "`" or opener == "${":
            token = _TEMPLATE_TEXT.match(text, start)
            word = "${" if token and token[0].endswith("${") else "`"
        elif word == "/":
            token = (_REGEX if _BEFORE_REGEX.fullmatch(previous) else _DIVISION).match(text, start)
        if token is None:
            raise _refusal(name, text, start, "Close this, put spaces around a division, or put a regex in brackets.")
        position = token.end()
        if word in ("(", "{", "${"):
            opened.append("condition" if word == "(" and previous in ("if", "for", "while") else word)
        yield word, start, position
        if not word.startswith(("//", "/*")):
            previous = ";" if opener == "condition" else word  # A statement starts after `if (x)`.


def _refusal(name: str, text: str, position: int, problem: str) -> ScatterError:
    line = text.count("\n", 0, position) + 1
    return ScatterError(f"{name}, line {line}: {problem}")
