import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import forks
from segre_dist import stopping
from segre_dist.pipeline.run import run
from segre_dist.recipe import load_config
from segre_dist.train.logs import Logs
from tiny import random_rows, save_bart, write_jsonl

pytest.register_assert_rewrite("runs")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
CPU = torch.device("cpu")

# Other processes fail on a deprecated call of ours too, as pyproject.toml makes this one do. Python 3.12 would take
# the pattern for a module's name.
_OURS = "/segre_|benchmarks|__main__/"
os.environ["PYTHONWARNINGS"] = ",".join(f"error::{kind}Warning:{_OURS}" for kind in ("Deprecation", "Future"))

_LONGEST = ["signals", "engines", "real_weights", "benchmarks", "manual", "install", "fused", "distributed", "stamps"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker takes a whole group, by default a file. The longest go first, so that the workers end together."""

    def group(item):
        return item.get_closest_marker("xdist_group").args[0]

    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem.removeprefix("test_")))
    items.sort(key=lambda item: _LONGEST.index(group(item)) if group(item) in _LONGEST else len(_LONGEST))


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    """Private caches, and the tools of this environment. The comparisons are exact only on a CPU."""
    caches = tmp_path_factory.mktemp("caches")
    os.environ.update(SEGRE_CACHE=str(caches / "segre"), HF_DATASETS_CACHE=str(caches / "datasets"))
    os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(Path(sys.prefix) / "torch_extensions"))
    os.environ.update(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}", CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")
    if sys.platform == "linux":
        os.environ.update(GLOO_SOCKET_IFNAME="lo", PET_LOCAL_ADDR="127.0.0.1")


@pytest.fixture(scope="module")
def one_thread():
    """As each rank has. A second thread orders sums otherwise, which alone moves a later gradient norm by 1e-5."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def bart(tmp_path_factory):
    return save_bart(tmp_path_factory.mktemp("bart"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for seed, (split, count) in enumerate({"train": 13, "validation": 7, "test": 5}.items()):
        write_jsonl(folder / f"{split}.jsonl", random_rows(count, seed))
    return folder


@pytest.fixture(scope="session")
def shared_recipe(bart, data, tmp_path_factory):
    """13 documents in updates of 4, so the fourth update has one document and ends the epoch."""
    path = tmp_path_factory.mktemp("recipe") / "recipe.yaml"
    path.write_text(
        f"model: {{name: {bart}}}\ndata: {{train: {data}}}\ncandidates: {{count: 3}}\n"
        "train: {steps: 5, batch_size: 4, lr: 2e-3, warmup: 2, precision: float32, micro_batch_tokens: 250}\n"
    )
    return path


@pytest.fixture
def recipe(shared_recipe, tmp_path):
    return Path(shutil.copy(shared_recipe, tmp_path))


@pytest.fixture
def go(recipe, tmp_path):
    """Runs the recipe in this process, and returns the run's folder."""

    def go(*overrides, name="run", goal="train"):
        run(load_config(str(recipe), [f"output_dir={tmp_path / name}", *overrides]), goal)
        return tmp_path / name

    return go


@pytest.fixture
def stop_after(go, tmp_path):
    """As `go`, with a signal once that step is logged."""

    def stop_after(last, *overrides):
        def write(logs, step, *values, real=Logs.write, **validations):
            real(logs, step, *values, **validations)
            if step == last:
                stopping.wanted.set()

        with pytest.MonkeyPatch.context() as patch, pytest.raises(stopping.Stopped):
            patch.setattr(Logs, "write", write)
            patch.setattr(stopping, "wanted", threading.Event())
            go(*overrides)
        return tmp_path / "run"

    return stop_after


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that some tests use if it is there."""
    folder = Path(os.environ.get("SEGRE_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set SEGRE_TEST_DATA to run this on real data")
    return folder


def command(*arguments, fails=False, timeout=600, **options):
    """`segre` starts from nothing only if it gets an environment or an input of its own."""
    if arguments[0] == "segre" and set(options) <= {"cwd"}:
        done = forks.run(arguments[1:], timeout, **options)
    else:
        done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=timeout, **options)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done


def wait_until(condition, timeout=120, pause=0.005):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return value


def checkpoint_tensors(folder):
    from safetensors.torch import load_file

    [checkpoint] = (folder / "checkpoints").glob("step-*")
    return {name: x for part in checkpoint.glob("*.safetensors") for name, x in load_file(part).items()}
