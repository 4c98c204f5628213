"""A worker that is killed while torch.compile writes a library must leave no half of one for anybody to load."""

import os
import subprocess
import sys
from pathlib import Path

import scatterlab as sl

WORKER = """import os, pathlib, sys, tempfile, time
from scatterlab.providers.runtimes import compile_cache
compile_cache.claim()
folder = pathlib.Path(tempfile.gettempdir(), "torchinductor_someone")
folder.mkdir(exist_ok=True)
print(*sorted(file.name for file in folder.iterdir()), flush=True)
for name in sys.argv[1:]:
    time.sleep(0.05)
    with compile_cache.serving():
        (folder / name).touch()
        if name == "half.so":
            os._exit(0)
"""


def test_what_a_killed_worker_was_writing_is_deleted_and_the_rest_is_kept(tmp_path):
    def files_found(*to_write):
        environment = os.environ | {"SCATTERLAB_CACHE": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", WORKER, *to_write], env=environment, text=True).split()

    assert files_found("whole.so", "half.so") == []
    assert files_found() == ["whole.so"]


def test_a_script_never_compiles_into_the_users_own_cache():
    script = """from torch._inductor import codecache
from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir
assert all("compiled" in folder for folder in (cache_dir(), default_cache_dir(), codecache._HEADER_DIR))
torch.ones(1)[0] = 2"""
    assert not sl.from_code(script).failures
    assert list(Path(os.environ["SCATTERLAB_CACHE"], "compiled").glob("*/torchinductor_*"))
