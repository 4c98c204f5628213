"""A bundle does what Node does with the same modules unbundled, or else it is refused."""

import json
import shutil
import subprocess

import pytest

from scatterlab import ScatterError
from scatterlab.frontend import bundle as bundler
from scatterlab.frontend.bundle import bundle, static_text

LIBRARY = "export const a = 1;\nexport const b = 2;\n"
LOOKALIKES = '\nimport { a } from "./library.js";\nexport const b = 3;\nexport default 4;\nimport("./library.js");\n'

# Each is the body of a module that defines `value`.
BODIES = {
    "code after a comment": "/* note */ const value = 1;\n/* another */\n",
    "a template's spacing": "const value = `\n    indented\n\n  // no comment\n/* nor this */\n\t`;",
    "statements in a template": f"const value = `{LOOKALIKES}`;",
    "statements in nested templates": f"const value = `${{[{{}}, `{LOOKALIKES}`, '}}`'][1]}}{LOOKALIKES}`;",
    "statements after escapes": f"const value = String.raw`\\` \\${{ {LOOKALIKES}\\\\`;",
    "statements in a comment": f"/*{LOOKALIKES}*/\nconst value = 1; // export const c = 1;",
    "statements in a string": "const value = '\\'\\\nexport const b = 3;\\\nimport { a } from \"./library.js\";';",
    "backticks in strings and comments": f"// `\nconst value = ['`', \"`\", /* ` */ `{LOOKALIKES}`];",
    "comment marks in strings": f'const value = ["/*", "//", `{LOOKALIKES}`, "*/"];',
    "backticks in regexes": f"const value = [/`/.source, /[/`]\\/'/.source, `{LOOKALIKES}`, `${{/ `/}}`];",
    "a regex after a keyword": f"function f() {{ return /* c */ /`/.source; }}\nconst value = f() + `{LOOKALIKES}`;",
    "a regex after a condition": f"if (Math.abs(1)) / `/.test('');\nconst value = `{LOOKALIKES}`; // `",
    "divisions": f"let n = 8;\nn /= 2;\nconst value = [n++ / 2, (n) / 2, {{ in: 4 }}.in / 2, `/{LOOKALIKES}`];",
    "keywords as properties": "const o = { import: 1, export: 2 };\nconst value = o.import + o?.export;",
    "other line ends and letters": "const value = `é\r\n✓`;\r\n",
    "await at the top": "const value = await Promise.resolve(1);",
}
PROGRAMS = {
    "aliases": {"main.js": 'import { a as b, b as a, a as as } from "./library.js";\nexport default [a, b, as];'},
    "an import of several lines": {
        "main.js": 'import {\n  a,\n  b as c,\n} from "./library.js";\nexport default [a, c];'
    },
    "an import below its use": {
        "main.js": 'let c = a\nimport { a } from "./library.js";\n[c] = [c + 1];\nexport default c; // The end.'
    },
    "each kind of declaration": {
        "kinds.js": "export class A {}\nexport function b() {}\n export async function c() {} export function* $d() {}",
        "main.js": 'import { A, b, c, $d } from "./kinds.js";\nexport default [A, b, c, $d].map(String);',
    },
    "a shared module runs once, and first": {
        "log.js": "export const log = [];",
        "left.js": 'import { log } from "./log.js";\nlog.push("left");',
        "right.js": 'import { log } from "./log.js";\nlog.push("right");',
        "main.js": 'import {} from "./right.js";\nimport {} from "./left.js";\nimport { log } from "./log.js";\n'
        "export default log;",
    },
    "names stay in their module": {
        "other.js": "var hidden = 1;\nconst modules = 2;\nexport const seen = () => [typeof secret, modules];",
        "main.js": 'import { seen } from "./other.js";\nconst secret = 1;\nexport default [seen(), typeof hidden];',
    },
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into a folder that stands in for the static one."""

    def write(files):
        for name, text in ({"package.json": '{"type": "module"}', "library.js": LIBRARY} | files).items():
            (tmp_path / name).write_bytes(text.encode())

    monkeypatch.setattr(bundler, "STATIC", tmp_path)
    yield write
    bundle.cache_clear()


def printed_by_node(script):
    if not shutil.which("node"):
        pytest.skip("needs `node` on PATH (on Debian: apt-get install nodejs)")
    command = ["node", "--input-type=module"]
    return json.loads(subprocess.check_output(command, input=script.encode(), cwd=bundler.STATIC))


def assert_same_in_node():
    (bundler.STATIC / "bundled.js").write_bytes(bundle("main.js").encode())
    unbundled, bundled = printed_by_node(
        'import a from "./main.js"; import b from "./bundled.js"; console.log(JSON.stringify([a, b]));'
    )
    assert unbundled is not None and bundled == unbundled


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_module_text_is_kept_byte_for_byte(body, write):
    write(
        {
            "other.js": f"{body}\nexport const other = value;",
            "main.js": f'import {{ other }} from "./other.js";\n{body}\nexport default [other, value];',
        }
    )
    assert bundle("main.js").count(body) == 2
    assert_same_in_node()


@pytest.mark.parametrize("files", PROGRAMS.values(), ids=PROGRAMS)
def test_imports_and_exports_keep_their_meaning(files, write):
    write(files)
    assert_same_in_node()


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("export let c = 1;", "Only these"),
        ("export var c = 1;", "Only these"),
        ("export const { c } = { c: 1 };", "Only these"),
        ("const c = 1; export { c };", "Only these"),
        ('export { a } from "./library.js";', "Only these"),
        ('export * from "./library.js";', "Only these"),
        ("export default 1;", "Only these"),
        ('import library from "./library.js";', "Only these"),
        ('import * as library from "./library.js";', "Only these"),
        ('import "./library.js";', "Only these"),
        ('import { a } from "library";', "Only these"),
        ('import { a } from "../library.js";', "Only these"),
        ('import { a /* , b */ } from "./library.js";', "Only these"),
        ('const load = () => import("./library.js");', "Only these"),
        ('const text = `${[...import("./library.js")]}`;', "Only these"),
        ("const here = import.meta.url;", "Only these"),
        ('import { c } from "./library.js";', "no export statement of its own for c"),
        ('import { default as c } from "./library.js";', "no export statement of its own for default"),
        ('import { a } from "./absent.js";', "absent.js is missing"),
        ('import {} from "./main.js";', "lead back"),
        ('import {} from "./other.js";', "lead back"),
        ("const half = 1/2;", "spaces around a division"),
        ("const text = `open", "Close this"),
        ("// </SCRIPT>", "reserved"),
        ('const text = "<!--";', "reserved"),
        ("const $modules = 1;", "reserved"),
    ],
)
def test_anything_else_is_refused_with_its_file_and_line(line, problem, write):
    write({"main.js": 'import {} from "./other.js";', "other.js": f"/* One,\n two. */\n{line}\n"})
    with pytest.raises(ScatterError, match=rf"^other\.js, line 3: .*{problem}"):
        bundle("main.js")


@pytest.mark.parametrize("line", ["export const a = 1;", "export default function f() {}", "export default class A {}"])
def test_the_entry_exports_only_a_default_expression(line, write):
    write({"main.js": line})
    with pytest.raises(ScatterError, match=r"^main\.js, line 1: Only these"):
        bundle("main.js")


def test_static_text_is_the_file_itself(write):
    sheet = "/* note */ p { color: red; }\r\n\n  /* another */\n"
    write({"plain.css": sheet, "closing.css": "\n/* </style> */"})
    assert static_text("plain.css") == sheet
    with pytest.raises(ScatterError, match=r"^closing\.css, line 2: '</style'"):
        static_text("closing.css")


def test_a_style_sheet_is_made_once_from_its_whole_text(write):
    rules = '/* note */ p::after { content: "`\\"✓"; }\n  /* another */\n'
    importing = 'import sheet from "./look.css" with { type: "css" };\n'
    write(
        {
            "look.css": rules,
            "other.js": f"{importing}export const other = sheet;",
            "main.js": f'{importing}import {{ other }} from "./other.js";\n'
            "console.log(JSON.stringify([sheet.rules, sheet === other]));",
        }
    )
    # Node has no style sheets. The tests of the widgets load real ones.
    stand_in = "class CSSStyleSheet { replaceSync(rules) { this.rules = rules; } }\n"
    assert printed_by_node(stand_in + bundle("main.js")) == [rules, True]


def test_only_comments_are_taken_out():
    code = "const a = '// kept' + `/* kept */ ${b/* gone */}` + /[/*]/.source;"
    stripped = bundler.without_comments(f"/** gone\n*/{code} // gone")
    assert stripped == "\n" + code.replace("/* gone */", " ") + "  "
