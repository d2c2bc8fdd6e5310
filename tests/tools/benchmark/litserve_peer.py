"""LitServe with dynamic batching, around transformers in our precision. It returns vectors, and scores nothing."""

import base64
import http.client
import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import litserve
import numpy as np

from benchmark.plain import LONGEST_RUN_S, PlainEncoder, our_hardware
from benchmark.workload import COMPARED_PAIRS, Run, peak_bytes
from harness import eventually
from wood_monitor.local.children import LOOPBACK, Children, free_port
from wood_monitor.settings import Settings


class Encoding(litserve.LitAPI):
    def __init__(self, backbone_files, batch_size):
        super().__init__(max_batch_size=batch_size, batch_timeout=Settings.model_fields["batch_wait_s"].default)
        self._backbone_files = backbone_files

    def setup(self, device):
        self._encode = PlainEncoder(self._backbone_files, our_hardware().dtype)

    def decode_request(self, request):
        return base64.b64decode(request["image"]), request["text"]

    def predict(self, pairs):
        return self._encode(pairs).tolist()


def served(workload):
    port = free_port()

    def ask(path, body=None):
        with closing(http.client.HTTPConnection(LOOPBACK, port)) as connection:
            connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()

    def is_up():
        server.check_running()
        try:
            return ask("/health")[0] == 200
        except ConnectionError:
            return False

    def encode(pair):
        status, answer = ask("/predict", json.dumps({"image": base64.b64encode(pair[0]).decode(), "text": pair[1]}))
        assert status == 200, answer
        return json.loads(answer)

    with Children() as children, ExitStack() as cleanup, ThreadPoolExecutor(2 * workload.batch_size) as clients:
        options = json.dumps([workload.backbone_files(), workload.batch_size, port])
        server = children.start("LitServe", [sys.executable, "-m", __name__, options])
        # Its workers would outlive it, and their polling would slow every later contestant.
        cleanup.callback(os.killpg, server.process.pid, signal.SIGKILL)
        eventually(is_up)
        started = time.perf_counter()
        vectors = np.array(list(clients.map(encode, workload.warm_up())))[:COMPARED_PAIRS]
        batches = max(2, round(LONGEST_RUN_S / (time.perf_counter() - started)))
        started = time.perf_counter()
        done = len(list(clients.map(encode, workload.pairs[: batches * workload.batch_size])))
        return Run(done / (time.perf_counter() - started), peak_bytes(server.process.pid), vectors)


if __name__ == "__main__":
    files, size, own_port = json.loads(sys.argv[1])
    lit = litserve.LitServer(Encoding(files, size), accelerator=our_hardware().device.type, devices=1, timeout=False)
    lit.run(LOOPBACK, own_port, log_level="warning", generate_client_file=False)
