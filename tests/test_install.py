"""The package outside its checkout."""

import os
import shutil
import sys

import pytest

from conftest import ROOT, command
from segre_dist.recipe import load_config
from segre_dist.shipped import FOLDERS, copy_out
from segre_dist.sweep.definition import load_sweep
from tiny import read_jsonl, save_bart


def files_in(folder):
    return sorted(path.relative_to(folder) for name in FOLDERS for path in (folder / name).rglob("*") if path.is_file())


def test_copies_build_on_each_other_and_are_never_overwritten(tmp_path):
    copied, kept = copy_out(tmp_path)
    assert files_in(tmp_path) == files_in(ROOT) and not kept and os.access(tmp_path / "slurm/train.sh", os.X_OK)
    assert load_config(str(tmp_path / "recipes/paper_xsum.yaml")) == load_config("paper_xsum")
    site = command("bash", "-c", "source slurm/site.sh && printenv SEGRE_SITE", cwd=tmp_path).stdout
    assert site == f"{tmp_path}/slurm/site.sh\n"
    with (tmp_path / "recipes/cnndm.yaml").open("a") as recipe:
        recipe.write("seed: 5\n")
    assert copy_out(tmp_path) == ([], copied)
    assert load_config(str(tmp_path / "recipes/paper_xsum.yaml")).seed == 5
    assert {point.config.seed for point in load_sweep(str(tmp_path / "recipes/sweeps/lambda.yaml")).points} == {5}


@pytest.mark.slow
def test_from_a_wheel_and_from_git_the_main_job_runs_offline_in_a_clean_environment(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    for name in command("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).exists():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name, follow_symlinks=False)
    for arguments in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test"):
        command("git", *arguments.split(), cwd=source)
    command(sys.executable, "-m", "venv", venv)
    pip = [venv / "bin" / "pip", "--quiet"]
    command(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    environment = os.environ | {"PATH": f"{venv / 'bin'}:{os.defpath}", "HF_HUB_OFFLINE": "1", "PYTHONPATH": ""}

    for number, package in enumerate([*tmp_path.glob("*.whl"), f"git+{source.as_uri()}"]):
        command(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package, timeout=1800)
        work = tmp_path / f"work{number}"
        save_bart(work / "facebook" / "bart-base")
        for arguments in ("copy", "run recipes/demo.yaml" if number else "run demo"):
            command("segre", *arguments.split(), cwd=work, env=environment)
        assert files_in(work) == files_in(ROOT) and (work / "runs/demo/report.html").exists()
        assert len(read_jsonl(work / "runs/demo/predictions.jsonl")) == 6
        command(*pip, "uninstall", "--yes", "segre-dist")
    assert number == 1
