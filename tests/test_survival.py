"""Signals, kills, full disks and rival jobs, on real processes."""

import itertools
import json
import os
import random
import shutil
import signal
import sys
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import forks
from conftest import checkpoint_tensors, wait_until
from runs import assert_same_run, kept, rows_logged
from segre_dist import UserError
from segre_dist.model.folder import ModelFolder
from segre_dist.recipe import load_config
from segre_dist.store.lock import Busy, Lock
from segre_dist.train.disk import Footprint, require_space
from tiny import random_rows, read_jsonl, write_jsonl

pytestmark = pytest.mark.xdist_group("signals")


class Job:
    def __init__(self, recipe, folder, *settings, rank=None, step=0, largest_file=None):
        """A `rank` is one of two, started as `srun` would."""
        self.log, environment = folder.with_name(f"{folder.name}-{rank}.log"), dict(os.environ)
        self.log.write_text("")
        if rank is not None:
            task = dict(JOB_ID=os.getpid(), STEP_ID=step, STEP_NUM_TASKS=2, STEP_NUM_NODES=1, PROCID=rank, LOCALID=rank)
            environment |= {f"SLURM_{key}": str(value) for key, value in task.items()} | {"TMPDIR": str(folder.parent)}
        arguments = ["run", str(recipe), f"output_dir={folder}", *settings]
        self.process = forks.start(arguments, {2: self.log}, environment, largest_file=largest_file)

    def signal_when(self, condition, number):
        wait_until(lambda: condition() or not self.process.is_alive(), pause=0.001)
        assert self.process.is_alive(), self.said()
        os.kill(self.process.pid, number)

    def said(self):
        return self.log.read_text()

    def end(self, timeout=120):
        self.process.join(timeout)
        code = self.process.exitcode
        self.process.kill()
        return code


@pytest.mark.slow
def test_thirty_kills_end_in_the_same_run(go, recipe, data, tmp_path):
    """Each kill comes at a seeded moment of a save or of what follows a logged row: a validation or an update."""
    settings = ["train.steps=100", "train.save_every=2", f"data.validation={data}", "validation.every=3"]
    settings += ["validation.size=2", "decode.revisions=1"]
    straight, folder, rng, during_saves = go(*settings, name="straight"), tmp_path / "run", random.Random(0), 0
    for kill in range(30):
        job, rows = Job(recipe, folder, *settings), 2 * kill + 1
        wait_until(lambda job=job: "updates of up to" in job.said())
        wait_until(lambda rows=rows: rows_logged(folder) >= rows, pause=0.001)
        if kill % 2:
            wait_until(lambda: any(folder.glob("checkpoints/.step-*")), pause=0)
        time.sleep(rng.uniform(0, 0.005 if kill % 2 else 0.05))
        job.signal_when(lambda: True, signal.SIGKILL)
        assert job.end() == -signal.SIGKILL
        during_saves += any(folder.glob("checkpoints/.step-*"))
    assert Job(recipe, folder, *settings).end() == 0 and during_saves >= 3
    assert_same_run(folder, straight)
    assert kept(folder) == kept(straight)
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["step-000000100"]
    board = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("train/loss")] == list(range(1, 101))


def test_a_signal_to_one_rank_stops_both_in_every_stage(recipe, tmp_path):
    many = write_jsonl(tmp_path / "many.jsonl", random_rows(160))
    settings = [f"data.{split}={many}" for split in ("train", "validation", "test")]
    settings += ["engine=fsdp", "train.steps=12", "validation.step_0_competes=false", "data.overlap=keep"]
    folder, straight, steps = tmp_path / "run", tmp_path / "straight", itertools.count()

    def start(folder):
        step = next(steps)
        return [Job(recipe, folder, *settings, rank=rank, step=step) for rank in range(2)]

    def state():
        return json.loads(max(folder.glob("checkpoints/step-*/state.json")).read_text())

    moments = {
        "candidates: stopped": (signal.SIGUSR1, lambda said: any(folder.glob("candidates/shard-*"))),
        "training: stopped after step": (signal.SIGTERM, lambda said: rows_logged(folder) >= 2),
        "training: stopped in validation": (signal.SIGUSR1, lambda said: "training 12/12" in said),
        "test: stopped after": (signal.SIGINT, lambda said: "holds step" in said),
    }
    for message, (number, is_due) in moments.items():
        first, second = start(folder)
        second.signal_when(lambda first=first, is_due=is_due: is_due(first.said()), number)
        assert (first.end(), second.end()) == (75, 75) and message in first.said(), first.said() + second.said()
        if "training" in message:  # long before train.save_every
            assert state()["step"] == rows_logged(folder) + ("validation" in message)
    assert [job.end() for one in (folder, straight) for job in start(one)] == [0] * 4
    assert_same_run(folder, straight)
    assert kept(folder) == kept(straight) and "validation_at_start" in read_jsonl(folder / "metrics.jsonl")[0]
    found, wanted = (read_jsonl(one / "predictions.jsonl") for one in (folder, straight))
    assert [(row["id"], row["prediction"]) for row in found] == [(row["id"], row["prediction"]) for row in wanted]
    assert not (folder / "predictions.unfinished.json").exists()


@pytest.mark.parametrize("stage", ["training", "candidates"])
def test_a_dead_rank_ends_the_job(recipe, tmp_path, stage):
    """While it writes candidates, the survivor is in no collective that could fail."""
    folder, count = tmp_path / "run", 13 if stage == "training" else 30_000
    settings = [
        "engine=fsdp",
        "train.steps=9999",
        f"data.train={write_jsonl(tmp_path / 'a.jsonl', random_rows(count))}",
    ]
    survivor, victim = (Job(recipe, folder, *settings, rank=rank) for rank in range(2))
    sign = (lambda: rows_logged(folder)) if stage == "training" else (lambda: any(folder.glob("candidates/shard-*")))
    victim.signal_when(sign, signal.SIGKILL)
    assert survivor.end(timeout=60) not in (None, 0, 75)
    assert "Error: Rank 0 ends because" in survivor.said() and "Traceback" not in survivor.said()


def test_a_loss_that_is_not_finite_ends_both_ranks_and_names_its_documents(recipe, tmp_path):
    settings = ["engine=fsdp", "objective.name=mle", "train.lr=1e30"]
    for job in [Job(recipe, tmp_path / "run", *settings, rank=rank) for rank in range(2)]:
        assert job.end(timeout=60) not in (None, 0, 75)
        assert "at step 2 is not finite, on documents 0-" in job.said()


def test_a_write_that_fails_keeps_the_last_checkpoint(go, recipe):
    folder = go("train.steps=2")
    job = Job(recipe, folder, largest_file=100_000)
    assert job.end() == 1 and "Error: Cannot write" in job.said() and "Traceback" not in job.said()
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["step-000000002"]
    assert_same_run(go(), go(name="straight"))


def test_the_estimate_of_disk_space_is_what_a_run_writes(go, recipe, bart):
    folder, size = go(), Footprint.of(load_config(str(recipe)), ModelFolder.open(bart).spec)
    assert size.checkpoint == pytest.approx(sum(x.nbytes for x in checkpoint_tensors(folder).values()), rel=0.01)
    require_space(folder, size.checkpoint, [])
    with pytest.raises(UserError, match="is free"):
        require_space(folder, 2 * shutil.disk_usage(folder).total, [folder / "checkpoints"])


def test_a_second_job_is_refused_and_a_stalled_one_gives_way(go, recipe, tmp_path):
    folder = tmp_path / "run"
    first = Job(recipe, folder, "train.steps=99999")
    wait_until(lambda: rows_logged(folder))
    with pytest.raises(Busy, match=f"in use by process {first.process.pid}"):
        go()
    first.signal_when(lambda: True, signal.SIGSTOP)  # as silent as a dead node
    lock = Lock(folder, silence=1.5)
    first.signal_when(lambda: True, signal.SIGCONT)
    assert first.end() == 1 and "another job took" in first.said()
    lock.release()


def test_a_requeued_job_does_not_wait_for_its_dead_node(tmp_path, monkeypatch):
    (tmp_path / ".lock").mkdir()
    holder = {"host": "elsewhere", "pid": 1, "job": "7", "run": 0, "beat": 3, "released": False}
    (tmp_path / ".lock" / "4").write_text(json.dumps(holder))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    Lock(tmp_path, silence=1e9).release()
    assert [path.name for path in (tmp_path / ".lock").iterdir()] == ["5"]


def _contend(folder, start):
    start.wait()
    try:
        lock = Lock(folder)
    except Busy:
        sys.exit(3)
    time.sleep(4)
    lock.release()


def test_one_of_many_contenders_wins(tmp_path):
    start = forks.FORKS.Barrier(6)
    contenders = [forks.FORKS.Process(target=_contend, args=(tmp_path, start)) for _ in range(6)]
    for one in contenders:
        one.start()
    for one in contenders:
        one.join()
    assert sorted(one.exitcode for one in contenders) == [0, 3, 3, 3, 3, 3]
