"""Decoding in other processes, since a fifth of it needs the interpreter's lock. This module is also their program.

They only save time. What one of them does not deliver, for whatever reason, the caller decodes itself.
"""

import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np
import structlog
from numpy.typing import NDArray
from PIL import Image

from wood_monitor.errors import UnreadableError
from wood_monitor.model.inputs.brightness import Scale
from wood_monitor.model.inputs.images import Pixels, decode_with_size

log = structlog.get_logger(__name__)

File = tuple[bytes, Scale]
Found = tuple[Pixels, tuple[int, int]] | None

MAX_DECODERS, DECODER_BYTES = 16, 80 * 2**20
FILES_AT_ONCE = 32


class _Decoder:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:  # In a session of its own, so that Ctrl-C lets it finish the last batches.
            command = [sys.executable, "-P", "-W", "ignore", "-m", __name__]
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)

    def decode(self, side: int, resample: Image.Resampling, files: Sequence[File]) -> list[Found]:
        self._socket.sendall(pickle.dumps((side, resample, files)))
        reply = _empty_reply(len(files), side)
        # In one call, since each further one would wait for the interpreter's lock again.
        if self._socket.recv_into(reply.view(np.uint8).data, 0, socket.MSG_WAITALL) < reply.nbytes:
            raise ConnectionError("its reply ends early")
        # Copies, so that one frame that is kept does not keep the whole reply.
        return [(row["pixels"].copy(), tuple(row["size"].tolist())) if row["size"][0] else None for row in reply]

    def close(self) -> None:
        self._socket.close()
        self._process.kill()
        self._process.wait()


class DecoderPool:
    """Up to one process for each core. Each starts when it is first needed, and again if it has died."""

    def __init__(self, cores: int) -> None:
        self._threads = ThreadPoolExecutor(min(cores, MAX_DECODERS), "decoder-pool")
        self._decoders: dict[int, _Decoder] = {}  # By the thread that talks to it.

    def decode(self, side: int, resample: Image.Resampling, files: Sequence[File]) -> list[Found]:
        """Each file's pixels and size, or None if it is unreadable or huge, or if its decoder died."""
        shares = [files[start : start + FILES_AT_ONCE] for start in range(0, len(files), FILES_AT_ONCE)]
        return list(chain.from_iterable(self._threads.map(partial(self._decode_share, side, resample), shares)))

    def close(self) -> None:
        self._threads.shutdown()
        for decoder in self._decoders.values():
            decoder.close()

    def _decode_share(self, side: int, resample: Image.Resampling, files: Sequence[File]) -> list[Found]:
        thread = threading.get_ident()
        try:
            if thread not in self._decoders:
                self._decoders[thread] = _Decoder()
            return self._decoders[thread].decode(side, resample, files)
        except OSError as error:
            log.warning("decoder_failed", error=str(error))
            if failed := self._decoders.pop(thread, None):
                failed.close()
            return [None] * len(files)


def _serve(connection: socket.socket) -> None:
    requests = connection.makefile("rb")
    while True:
        side, resample, files = pickle.load(requests)
        reply = _empty_reply(len(files), side)
        for place, (data, scale) in enumerate(files):
            with suppress(UnreadableError):
                reply[place] = decode_with_size(data, side, resample, scale, may_be_huge=False)
        connection.sendall(reply.view(np.uint8).data)


def _empty_reply(count: int, side: int) -> NDArray[np.void]:
    return np.zeros(count, [("pixels", np.uint8, (side, side, 3)), ("size", np.uint32, 2)])


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError, pickle.UnpicklingError):  # The daemon has ended.
        _serve(socket.socket(fileno=sys.stdin.fileno()))
