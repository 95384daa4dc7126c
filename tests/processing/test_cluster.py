import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from facedetect.processing import executors
from tests.helpers.processes import make_environment, wait_until

distributed = pytest.importorskip("distributed")

BLOCK_IMPORT = "import sys; sys.modules['facedetect'] = None"
EXIT_ON_FIRST_TASK = """
import os
from facedetect.processing.images import ImageProcessor
ImageProcessor.__call__ = lambda *_: os._exit(1)
"""


@pytest.fixture
def start_cluster(tmp_path):
    """A function that starts a scheduler and one worker, and returns the scheduler's address.

    The scheduler cannot import facedetect. The worker first runs the given code.
    """
    scheduler_file = tmp_path / "scheduler.json"
    processes = []

    def start_process(role, setup_code, *arguments):
        script = f"{setup_code}\nfrom distributed.cli.dask_{role} import main; main()"
        command = [sys.executable, "-c", script, *arguments, "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(command, cwd=tmp_path, env=make_environment())
        processes.append(stack.enter_context(process))
        stack.callback(process.kill)

    def check_processes():
        """Fail at once if a process has exited, which would otherwise look like a timeout."""
        assert all(process.poll() is None for process in processes), "see the captured stderr"

    def read_address():
        check_processes()
        try:
            return json.loads(scheduler_file.read_text())["address"]
        except FileNotFoundError, json.JSONDecodeError:  # Dask does not write it atomically
            return None

    def count_workers(client):
        check_processes()
        return len(client.nthreads())

    def start_processes(worker_setup_code):
        start_process("scheduler", BLOCK_IMPORT, "--port", "0", "--scheduler-file", scheduler_file)
        address = wait_until(read_address, timeout_seconds=120)
        start_process("worker", worker_setup_code, address, "--no-nanny", "--nthreads", "1")
        with distributed.Client(address) as client:
            wait_until(lambda: count_workers(client), timeout_seconds=120)
        return address

    with ExitStack() as stack:
        yield start_processes


def test_no_result_is_lost_when_a_worker_is_killed(astronaut, tmp_path):
    names = [f"{number:03}.jpg" for number in range(300)]
    for name in names:
        (tmp_path / name).symlink_to(astronaut)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(2, **options) as cluster, cluster.get_client() as client:
        worker_address, worker_pid = client.run(os.getpid).popitem()
        workers = cluster.scheduler.workers
        command = [sys.executable, "-m", "facedetect", "--json", *names]
        command += ["--cluster", cluster.scheduler_address]
        records = []
        is_killed = False
        with subprocess.Popen(
            command, cwd=tmp_path, env=make_environment(), stdout=subprocess.PIPE
        ) as process:
            for line in process.stdout:
                records.append(json.loads(line))
                if not is_killed and len(records) > 20 and workers[worker_address].processing:
                    os.kill(worker_pid, signal.SIGKILL)
                    is_killed = True
        assert is_killed and worker_address not in workers
    assert process.returncode == 0
    assert [record["file"] for record in records] == names
    assert all(record["faces"] == records[0]["faces"] != [] for record in records)


def test_the_scheduler_does_not_need_facedetect(run_cli, astronaut, start_cluster):
    status, stdout, _ = run_cli(astronaut, "--cluster", start_cluster("pass"))
    assert status == 0 and len(stdout.split()) == 4


@pytest.mark.parametrize(
    ("setup_code", "cause"),
    [(BLOCK_IMPORT, "lacks facedetect"), (EXIT_ON_FIRST_TASK, "last worker died")],
    ids=["without_package", "dies"],
)
def test_a_failing_worker_gives_a_one_line_error(
    run_cli, astronaut, start_cluster, monkeypatch, setup_code, cause
):
    monkeypatch.setattr(executors, "_RESTART_TIMEOUT_SECONDS", 0.2)
    status, _, stderr = run_cli(astronaut, "--cluster", start_cluster(setup_code))
    assert (status, stderr.count("\n")) == (1, 1) and cause in stderr


def test_a_missing_scheduler_gives_a_one_line_error(run_cli, astronaut, monkeypatch):
    monkeypatch.setattr(executors, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound_socket:  # not listening, so connections are refused
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        status, _, stderr = run_cli(astronaut, "--cluster", address)
    assert (status, stderr.count("\n")) == (1, 1) and f"{address}: no Dask scheduler" in stderr
