"""A webhook's receiver, which answers with `status` after `delay_s`."""

import json
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    def __init__(self):
        self.alerts, self._stalls, self.status, self.delay_s = [], defaultdict(list), 200, 0
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                alerts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]
                time.sleep(receiver.delay_s)
                if (status := receiver.status) == 200:
                    receiver.alerts += alerts
                    for each in alerts:
                        if each["labels"].get("problem") == "stalled":
                            receiver._stalls[each["labels"]["incident_id"]].append(time.time())
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def problems(self, kind):
        """The statuses that it was told for that kind of problem, in order."""
        return [each["status"] for each in self.alerts if each["labels"].get("problem") == kind]

    def stalls_announced(self):
        """When it first and last heard of each. One that never resolves, since its replica died, ends at once."""
        return [(times[0], times[-1]) for times in self._stalls.values()]

    def problem_counts(self):
        firing = [each["labels"] for each in self.alerts if each["status"] == "firing"]
        return dict(Counter(labels["problem"] for labels in firing if "problem" in labels))

    def close(self):
        self._server.shutdown()
        self._server.server_close()
