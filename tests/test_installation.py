"""scatterlab as users get it, outside the checkout. The dependencies are borrowed from this environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
import urllib.error
import urllib.request
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX environment's layout")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in ("scatterlab", "notebooks", "binder"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


def install(way, repository, folder):
    venv.create(folder / "env", symlinks=True)
    (next(folder.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shared = Path(sys.prefix, "share", "jupyter")
    # A PYTHONPATH that names the checkout would hide the installed copy.
    left_out = ("DISPLAY", "BROWSER", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if name not in left_out} | {
        "PATH": f"{folder}/env/bin{os.pathsep}{os.environ['PATH']}",
        # pip reads this one inverted: it turns build isolation off.
        "PIP_NO_BUILD_ISOLATION": "0",
        "PIP_NO_INDEX": "1",
        "PIP_IGNORE_INSTALLED": "1",
        "JUPYTER_PATH": str(shared),
        "JUPYTERLAB_DIR": str(shared / "lab"),
        "JUPYTER_RUNTIME_DIR": str(folder / "runtime"),
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
    }
    source = f"git+{repository.as_uri()}"
    if way == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", folder, repository], check=True)
        source = next(folder.glob("*.whl"))
    command = ["binder/postBuild"] if way == "binder" else ["python", "-m", "pip", "install", "--no-deps", source]
    subprocess.run(command, cwd=repository, env=environment, check=True)
    return environment


def fetch(url, token=None):
    request = urllib.request.Request(url, headers={"Authorization": f"token {token}"} if token else {})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
        return response.read()


@pytest.mark.parametrize("way", ["wheel", "git", "binder"])
@pytest.mark.wide
def test_an_installed_scatterlab_opens_notebooks_that_run(way, repository, tmp_path):
    environment = install(way, repository, tmp_path)
    notebooks = tmp_path / "scatterlab-notebooks"
    edited = notebooks / next(ROOT.glob("notebooks/course/*.ipynb")).relative_to(ROOT / "notebooks")
    edited.parent.mkdir(parents=True)
    edited.write_text("my own work")

    with subprocess.Popen(
        ["scatterlab", "--port=0", "--ip=127.0.0.1", "--ServerApp.base_url=/mine/"], cwd=tmp_path, env=environment
    ) as server:
        try:
            deadline = time.monotonic() + 120
            while not list(tmp_path.glob("runtime/jpserver-*-open.html")):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            details = json.loads(next(tmp_path.glob("runtime/jpserver-*.json")).read_text())
            assert details["url"].endswith("/mine/")
            listing = json.loads(fetch(f"{details['url']}api/contents", details["token"]))
            assert {"lab.ipynb", "upstream", "course"} <= {entry["name"] for entry in listing["content"]}
            assert b"jupyter-config-data" in fetch(f"{details['url']}lab", details["token"])
            with pytest.raises(urllib.error.HTTPError, match="403"):
                fetch(f"{details['url']}api/contents")
        finally:
            server.terminate()

    assert edited.read_text() == "my own work"
    code = "import nbclient, nbformat, scatterlab; nbclient.execute(nbformat.read('lab.ipynb', 4)); "
    code += "print(scatterlab.__file__)"
    location = subprocess.check_output(["python", "-c", code], cwd=notebooks, env=environment, text=True)
    assert str(tmp_path / "env") in location
