"""Starts daemons from a process that has already imported their libraries, which saves five seconds each."""

import multiprocessing
import os
import subprocess
import sys

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        *(
            "fastapi",
            "fsspec",
            "joblib",
            "kafka",
            "redis",
            "requests",
            "scipy.fft",
            "scipy.ndimage",
            "typer",
            "uvicorn",
        ),
        *("torch", "transformers.models.auto.image_processing_auto", "transformers.models.siglip.modeling_siglip"),
    ]
)


class Forked:
    """As much of a `subprocess.Popen` as the tests use. `program` is Python source."""

    def __init__(self, program, arguments, environment, log):
        log.touch()
        self._process = CONTEXT.Process(target=_run, args=(program, arguments, environment, log))
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("the daemon", timeout)
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run(program, arguments, environment, log):
    import torch

    os.setsid()
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    sys.argv = ["wood-monitor", *map(str, arguments)]
    exec(program, {})
