"""The workflow on a real Slurm cluster, which runs in a separate network namespace."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.forking import WORKFLOW_MODULES, start_fork_server
from tests.support.paths import SUPPORT_DIRECTORY
from tests.support.projects import build_tiny_config, create_project, run_workflow, save_config
from tests.support.requirements import skip_if_missing

SCRIPT = SUPPORT_DIRECTORY / "slurm-local.sh"
SEARCH_PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
PROGRAMS = "slurmctld", "slurmd", "sbatch", "munged", "ip"
POLLING_OPTIONS = [
    "--slurm-init-seconds-before-status-checks",
    "1",
    "--seconds-between-status-checks",
    "1",
]
# It sleeps in each step while the file `slow` exists, so that a job runs long on little CPU.
SLOW_NETWORK = """
import os, time
from torch import nn

class SlowNetwork(nn.Module):
    def __init__(self, vocabulary_size, shape, dropout):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, 8)

    def encode(self, source, padding):
        time.sleep(0.5 if os.path.exists("slow") else 0)
        return self.embedding(source)

    def decode(self, target, memory, padding):
        return (self.embedding(target) + memory[:, :1]) @ self.embedding.weight.T
"""


@pytest.fixture
def cluster(monkeypatch, request):
    for name in PROGRAMS:
        skip_if_missing(shutil.which(name, path=SEARCH_PATH), name)
    skip_if_missing(os.geteuid() == 0, "root, to start Slurm")
    monkeypatch.setenv("SLURMLOCAL_MIN_JOB_AGE", str(getattr(request, "param", 600)))
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)  # munged insists that everyone can reach its socket.
        monkeypatch.setenv("SLURMLOCAL_DIR", f"{directory}/slurm")
        monkeypatch.setenv("SLURMLOCAL_NS", f"simulflow-{os.getpid()}")
        subprocess.run([SCRIPT, "up"], check=True)
        try:
            yield Path(directory, "slurm")
        finally:
            subprocess.run([SCRIPT, "down"], check=True)


@pytest.fixture
def forking_python(cluster, monkeypatch):
    """A fork server in the cluster's namespace. Training jobs, which Slurm signals, bypass it."""
    monkeypatch.setenv("FORK_CLIENT_EXCLUDE", "train:")
    server, python = start_fork_server(cluster, WORKFLOW_MODULES, build_cluster_command())
    with server:
        yield python
        server.kill()


def build_cluster_command(*command):
    return [SCRIPT, "exec", *map(str, command)]


def run_slurm_command(*command):
    return subprocess.check_output(build_cluster_command(*command), text=True).strip()


def submit_sleeping_job(*options):
    """Return its job ID."""
    return run_slurm_command(
        "sbatch", "--parsable", "--output=/dev/null", *options, "--wrap=sleep 600"
    )


def get_training_job_states():
    """By job ID, for the jobs whose records Slurm has not purged yet."""
    queue = run_slurm_command("squeue", "--noheader", "--states=all", "--format=%i %T %k")
    return dict(re.findall(r"(\d+) (\w+) rule_train_wildcards", queue))


def wait_until(condition, project, timeout_seconds=300):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, (project / "controller.log").read_text()
        time.sleep(0.3)
    return result


def start_controller(project, config, *arguments, python=sys.executable):
    command = build_cluster_command(
        python,
        "-m",
        "simulflow",
        "run",
        "--snakemake-output",
        *arguments,
        "--profile",
        "slurm",
        *POLLING_OPTIONS,
        *save_config(project, config),
    )
    with (project / "controller.log").open("w") as log_file:
        return subprocess.Popen(command, cwd=project, stdout=log_file, stderr=log_file)


def test_cancelled_training_resumes_and_gpu_job_does_not_fall_back_to_cpu(
    cluster, forking_python, tmp_path
):
    project = create_project(tmp_path / "my project", 1500)
    profile = project / "slurm/config.yaml"
    profile.write_text(profile.read_text().replace("# slurm_partition", "slurm_partition"))
    config = build_tiny_config(resources={"threads": 1, "checkpoint_minutes": 0.01})
    config["training"]["steps"] = 300
    config["evaluation"] = {"curve_points": 0}
    results_directory = project / "results/tiny"

    controller = start_controller(project, config, python=forking_python)
    try:
        wait_until(
            lambda: list(results_directory.glob("checkpoints/fretna/[!.]*.safetensors")),
            project,
            600,
        )
        run_slurm_command("scancel", *get_training_job_states())
        assert controller.wait(600) == 0, (project / "controller.log").read_text()
    finally:
        controller.kill()
    resume_match = re.search(
        r"resuming from step (\d+)", (results_directory / "logs/train/fretna.log").read_text()
    )
    assert 0 < int(resume_match[1]) < 300 and (results_directory / "report.html").exists()

    def list_training_submissions():
        return [
            line
            for line in (cluster / "sbatch.calls").read_text().splitlines()
            if "rule_train_wild" in line
        ]

    first, second = (
        [int(re.search(rf" {flag} (\d+)", line)[1]) for flag in ("-t", "--mem")]
        for line in list_training_submissions()
    )
    assert first[0] >= 15 and second == pytest.approx([2 * amount for amount in first], abs=1)
    assert (
        "--gpus" not in (cluster / "sbatch.calls").read_text()
        and "-p cpu" in list_training_submissions()[0]
    )

    # With one GPU busy on each node, two are free, and yet the job must wait for a whole node.
    # The GPUs are fake, so it then gets them and cannot use them.
    blocking_jobs = [
        submit_sleeping_job("--partition=gpu", "--gpus=1", f"--nodelist={node}")
        for node in ("n1", "n2")
    ]
    config["resources"] |= {"gpus": 2, "threads": 6}
    config["training"]["batches_per_step"] = 2
    controller = start_controller(project, config, "--retries", 0, python=forking_python)
    try:
        wait_until(lambda: len(get_training_job_states()) == 3, project)
        time.sleep(3)
        assert "PENDING" in get_training_job_states().values()
        run_slurm_command("scancel", blocking_jobs[1])
        assert controller.wait(300) != 0
    finally:
        controller.kill()
    submission = list_training_submissions()[-1]
    assert all(
        flag in submission
        for flag in ("-p gpu", "--gpus=2", "--signal=URG@90", "--cpus-per-task=6")
    ), submission
    assert "ntasks-per-gpu" not in submission
    assert "needs 2 GPU(s)" in (results_directory / "logs/train/fretna.log").read_text()


@pytest.mark.parametrize("cluster", [4], ids=["min_job_age_4"], indirect=True)
def test_training_resumes_after_preemption_timeout_and_purged_job_record(cluster, tmp_path):
    project = create_project(tmp_path, 300)
    (project / "my.py").write_text(SLOW_NETWORK)
    (project / "slow").touch()
    config = build_tiny_config(
        systems={"reta": {"network": "my.py:SlowNetwork"}},
        resources={"threads": 2, "cpu_processes": 2, "checkpoint_minutes": 0.01},
    )
    config["training"] |= {"steps": 400, "batches_per_step": 2, "batch_pieces": 50}
    model, log_path = (
        "results/tiny/networks/reta/model.json",
        project / "results/tiny/logs/train/reta.log",
    )
    run_workflow(project, config, model, "--omit-from", "train")

    def get_checkpoint_step():
        files = project.glob("results/tiny/checkpoints/reta/[!.]*.safetensors")
        return max((int(file.stem[-9:]) for file in files), default=0)

    def get_stop_step():
        log_text = log_path.read_text()
        assert "Traceback" not in log_text, log_text
        return int(step[1]) if (step := re.search(r"step (\d+) is saved", log_text)) else 0

    controller = start_controller(project, config, model, "--latency-wait", 1)
    try:
        wait_until(get_checkpoint_step, project)
        (job,) = get_training_job_states()
        controller.send_signal(signal.SIGSTOP)  # As between two polls that are minutes apart.

        urgent_job = submit_sleeping_job("--partition=urgent", "--cpus-per-task=8")
        preemption_step = wait_until(get_stop_step, project)
        run_slurm_command("scancel", urgent_job)
        wait_until(lambda: get_training_job_states() == {job: "PENDING"}, project)
        run_slurm_command("scontrol", "update", f"job={job}", "StartTime=now")
        wait_until(lambda: get_checkpoint_step() > preemption_step, project)
        assert f"resuming from step {preemption_step}" in log_path.read_text()
        assert get_training_job_states() == {job: "RUNNING"}

        run_slurm_command("scontrol", "update", f"job={job}", "EndTime=now+1")
        wait_until(lambda: get_training_job_states() == {job: "TIMEOUT"}, project)
        timeout_step = wait_until(get_stop_step, project)
        wait_until(lambda: not get_training_job_states(), project)

        (project / "slow").unlink()
        controller.send_signal(signal.SIGCONT)
        assert controller.wait(200) == 0, (project / "controller.log").read_text()
    finally:
        controller.kill()
    assert (
        timeout_step > preemption_step
        and f"resuming from step {timeout_step}" in log_path.read_text()
    )
    assert (project / model).exists()


def test_project_path_with_quote_is_rejected_before_submission(cluster, tmp_path):
    project = create_project(tmp_path / "team's run", 100)
    assert start_controller(project, build_tiny_config()).wait(100) != 0
    assert "cluster jobs cannot run in" in (project / "controller.log").read_text()
    assert not (cluster / "sbatch.calls").exists()
