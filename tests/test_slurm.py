"""The shipped scripts on a real SLURM of two nodes."""

import csv
import json
import shutil
import time

import pytest

from conftest import ROOT, command, wait_until
from runs import assert_match, column, rows_logged
from tiny import random_rows, read_jsonl, write_jsonl

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("signals"), pytest.mark.usefixtures("one_thread")]
SLURM = ROOT / "slurm"


class Cluster:
    def __init__(self, environment, folder):
        self.environment, self.folder = environment, folder

    def __call__(self, *arguments, **changes):
        return command(*arguments, env=self.environment | changes, cwd=self.folder).stdout.strip()

    def submit(self, *arguments, **changes):
        return self("sbatch", "--parsable", *arguments, **changes)

    def log(self, job):
        path = self.folder / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""

    def state(self, job):
        return self("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def start_again(self, job):
        """A requeued job would wait for two minutes."""
        wait_until(lambda: self.state(job) == "PENDING", pause=0.2)
        time.sleep(2)  # a node refuses a job in the second in which it ended it
        self("scontrol", "update", f"JobId={job}", "StartTime=now")

    def drain(self):
        wait_until(lambda: not self("squeue", "--noheader"), timeout=900, pause=0.5)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    if not shutil.which("sbatch"):
        pytest.skip("run slurm/local_cluster.sh install")
    printed = command("bash", "-c", 'eval "$("$0" start)" && env -0', SLURM / "local_cluster.sh").stdout
    environment = dict(line.split("=", 1) for line in printed.split("\0") if line)
    assert "SLURM_CONF" in environment
    yield environment
    command(SLURM / "local_cluster.sh", "stop", env=environment)


@pytest.fixture
def slurm(started, tmp_path):
    yield (cluster := Cluster(dict(started), tmp_path))
    print(cluster("squeue", "--states=all", "--format=%i %j %T %r"))
    cluster("scancel", "--me")
    cluster.drain()


def test_two_nodes_are_stopped_three_times_and_finish(slurm, go, recipe, tmp_path):
    many = write_jsonl(tmp_path / "many.jsonl", random_rows(300))
    settings = ["model.dropout=0", "train.micro_batch_tokens=1", "train.steps=40", "train.lr=1e-4"]
    settings += ["objective.er_weight=0.1", "objective.nll_weight=1"]
    validation = [f"data.validation={many}", "validation.every=40", "validation.step_0_competes=false"]
    script = ["--nodes=2", SLURM / "train.sh", recipe, "output_dir=my run", "engine=zero3", *settings, *validation]
    job, folder = slurm.submit(*script, SEGRE_SCRATCH=str(tmp_path / "scratch")), tmp_path / "scratch" / "my run"

    wait_until(lambda: rows_logged(folder) >= 2)
    slurm("scancel", "--signal=USR1", job)  # what --signal sends before the time limit
    slurm.start_again(job)
    saved = rows_logged(folder)
    assert f"stopped after step {saved}" in slurm.log(job) and (folder / f"checkpoints/step-{saved:09d}").exists()

    wait_until(lambda: rows_logged(folder) > saved)
    slurm.submit("--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")  # pre-empts it
    slurm.start_again(job)
    assert f"stopped after step {rows_logged(folder)}" in slurm.log(job) and rows_logged(folder) > saved

    wait_until(lambda: "training 40/40" in slurm.log(job))
    slurm("scancel", "--signal=USR1", job)
    slurm.start_again(job)
    slurm.drain()
    assert slurm.state(job) == "COMPLETED" and "stopped in validation" in slurm.log(job), slurm.log(job)
    assert column(folder, "documents_on_rank")[:4] == [2, 2, 2, 1]
    assert read_jsonl(folder / "metrics.jsonl")[-1]["validation"]["documents"] == 300
    assert_match(folder, go(*settings, "train.steps=40", name="alone"))


def test_the_time_limit_requeues_and_scancel_does_not(slurm, recipe, tmp_path):
    """A limit of five minutes makes the signal due at once."""
    job = slurm.submit(
        "--time=1-0", "--gpus-per-node=2", SLURM / "train.sh", recipe, "engine=fsdp", "train.steps=99999"
    )
    folder = tmp_path / "runs" / "segre"
    wait_until(lambda: rows_logged(folder))
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=5")
    wait_until(lambda: slurm.state(job) == "PENDING", pause=0.2)
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    slurm.start_again(job)
    saved = rows_logged(folder)
    wait_until(lambda: rows_logged(folder) > saved)
    slurm("scancel", job)
    slurm.drain()
    assert slurm.state(job) == "CANCELLED" and slurm.log(job).count("Requeueing") == 1
    assert (folder / f"checkpoints/step-{rows_logged(folder):09d}").exists(), slurm.log(job)


def test_a_job_that_cannot_run_says_why(slurm, recipe):
    blind = slurm.submit(SLURM / "train.sh", recipe, CUDA_VISIBLE_DEVICES="-1")
    offline = slurm.submit(SLURM / "train.sh", recipe, "model.name=nobody/nothing", "data.test=nobody/data")
    slurm.drain()
    assert (slurm.state(blind), slurm.state(offline)) == ("FAILED", "FAILED")
    assert "SLURM gave this job 1 GPUs" in slurm.log(blind)
    assert "nobody/nothing, nobody/data" in slurm.log(offline) and "segre fetch" in slurm.log(offline)


def test_both_sweeps_run_as_arrays_and_survive_a_failure(slurm, recipe, data, tmp_path):
    (tmp_path / "site.sh").write_text('SEGRE_SBATCH_CANDIDATES="--array=0-1"\nexport SBATCH_PARTITION=urgent\n')
    slurm.environment["SEGRE_SITE"] = str(tmp_path / "site.sh")
    train = write_jsonl(tmp_path / "train.jsonl", random_rows(20))
    tiny = [f"base={recipe}", f"data.train={train}", f"data.test={data}", "train.steps=2", "decode.revisions=1"]

    # One point fails by itself, on a model folder that it may not replace. The other's candidates fail.
    (tmp_path / "lambda/points/objective.er_weight=10/model").mkdir(parents=True)
    slurm("segre", "sweep", "lambda", *tiny, "output_dir=lambda", "--submit")
    assert set(slurm("squeue", "--noheader", "--format=%P").split()) == {"urgent"}
    slurm("segre", "sweep", "beam_width", *tiny, "output_dir=beams", "--submit")
    pool = (tmp_path / "beams/points/candidates.count=64/candidates").resolve()
    (pool / "shard-00000.arrow").touch()
    slurm.drain()

    for name, failed, pools in [("lambda", "objective.er_weight=10", 1), ("beams", "candidates.count=64", 5)]:
        folder = tmp_path / name
        rows = list(csv.DictReader((folder / "report/sweep.csv").read_text("utf-8-sig").splitlines()))
        assert [row["point"] for row in rows if row["status"] != "finished"] == [failed]
        assert [row["step"] for row in rows if row["status"] == "finished"] == ["2"] * 4 + ["0"]
        assert "untrained" in (folder / "report/sweep.svg").read_text()
        assert len(list(folder.glob("shared/candidates-*"))) == pools
    manifests = [json.loads(path.read_text()) for path in tmp_path.glob("beams/shared/*/manifest.json")]
    assert sorted(one["stamp"]["candidates.count"] for one in manifests) == [4, 8, 16, 32]

    shutil.rmtree(tmp_path / "lambda/points/objective.er_weight=10/model")
    again = slurm("segre", "sweep", "lambda", "--submit")
    assert ": points --array=2\n" in again and again.count("Job ") == 2
    slurm.drain()
    assert "failed" not in (tmp_path / "lambda/report/sweep.csv").read_text()


def test_a_second_submit_queues_nothing_twice_and_changes_no_waiting_job(slurm, recipe, tmp_path):
    (tmp_path / "site.sh").write_text('SEGRE_SBATCH_POINTS="--hold"\n')
    slurm.environment["SEGRE_SITE"] = str(tmp_path / "site.sh")
    (tmp_path / "grid.yaml").write_text(f"base: {recipe}\nsettings: {{objective.name: mle}}\ngrid: {{seed: [1, 2]}}\n")
    submit = ["segre", "sweep", "grid.yaml", "output_dir=out", "--submit"]
    first = slurm(*submit).split()[1].rstrip(":")
    assert "Job " not in slurm(*submit)
    refused = command(*submit, "train.lr=1", env=slurm.environment, cwd=tmp_path, fails=True).stderr
    assert f"Job {first} is in the queue for the point seed=1" in refused
    slurm("scancel", f"{first}_1")
    assert ": points --array=1,2\n" in slurm(*submit, "seed=1,2,3")
