"""Child processes and a scratch folder that do not outlive their owner."""

import shutil
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from wood_monitor.errors import WoodError
from wood_monitor.terminal import notices

LOOPBACK = "127.0.0.1"
STOP_TIMEOUT_S = 30

# Its input closes when the owner dies, even by SIGKILL. Each line names the children alive at that time.
GUARD_SCRIPT = 'while read -r line; do pids=$line; done; kill -KILL $pids; sleep 1; rm -rf "$1"'


def free_port() -> int:
    """A loopback port that the system gives to nobody else for a minute, though a server may ask for it by number."""
    with socket.create_server((LOOPBACK, 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()  # The side that closes first is left in TIME_WAIT, which holds the port.
        port: int = probe.getsockname()[1]
    return port


@dataclass(frozen=True)
class Child:
    """A started process, with its log file unless it writes to the terminal."""

    name: str
    process: subprocess.Popen[bytes]
    log: Path | None

    def check_running(self) -> None:
        """Raise WoodError if the process has ended."""
        if self.process.poll() is not None:
            raise self.failure(f"stopped with status {self.process.returncode}")

    def failure(self, what: str) -> WoodError:
        """Print the end of the log, which is about to be deleted, and return an error to raise."""
        if self.log:
            notices.print("\n".join(self.log.read_text(errors="replace").splitlines()[-15:]))
        return WoodError(f"{self.name} {what}; its last output is above")


class Children:
    """Owns child processes and a scratch folder, and removes them on exit, or by a guard process if killed.

    If it `is_gentle`, each gets time to save its data.
    """

    def __init__(self, is_gentle: bool = False) -> None:
        self._is_gentle = is_gentle
        self.folder = Path(tempfile.mkdtemp(prefix="wood-monitor-"))
        self._running: list[Child] = []
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD_SCRIPT, "guard", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in reversed(self._running.copy()):
            self.stop(child, force=not self._is_gentle)
        shutil.rmtree(self.folder, ignore_errors=True)
        self._guard.kill()
        self._guard.communicate()

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        environment: Mapping[str, str] | None = None,
        quiet: bool = True,
    ) -> Child:
        """Start a command, with its output in a log file if `quiet`.

        The child gets a session of its own, so that Ctrl-C reaches only its owner.
        """
        log = self.folder / f"{name}.log"
        with log.open("ab") as file:
            output = file if quiet else None
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        return self.adopt(Child(name, process, log if quiet else None))

    def adopt(self, child: Child) -> Child:
        """Take charge of a running process."""
        self._running = [*(each for each in self._running if each.process.returncode is None), child]
        self._tell_guard()
        return child

    def stop(self, child: Child, force: bool = False) -> int:
        """Send SIGTERM, or SIGKILL if forced or ignored, and return the exit status."""
        try:
            child.process.terminate()
            child.process.wait(0 if force else STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            child.process.kill()
        return self.wait(child)

    def wait(self, child: Child) -> int:
        """Wait for the child to end, and return its exit status."""
        status = child.process.wait()
        self._running = [other for other in self._running if other is not child]
        self._tell_guard()
        return status

    def _tell_guard(self) -> None:
        if self._guard.stdin:
            self._guard.stdin.write(" ".join(str(child.process.pid) for child in self._running).encode() + b"\n")
