"""A webhook's receiver, which answers with `status` after `delay_s`."""

import json
import re
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from typing import NamedTuple


class Announcement(NamedTuple):
    """When the receiver first and last heard that verdicts were held up, and in which partitions. None is all."""

    first: float
    last: float
    partitions: frozenset[int] | None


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
                        if each["labels"].get("problem") in ("stalled", "behind"):
                            receiver._stalls[each["labels"]["incident_id"]].append((time.time(), _partitions(each)))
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
        """A summary holds until its problem's next message, or ends at once if its replica died before sending one."""
        announcements = []
        for messages in self._stalls.values():
            first = messages[0][0]
            for (_, partitions), (last, following) in pairwise([*messages, (messages[-1][0], frozenset())]):
                if following != partitions:
                    announcements.append(Announcement(first, last, partitions))
                    first = last
        return announcements

    def problem_counts(self):
        firing = [each["labels"] for each in self.alerts if each["status"] == "firing"]
        return dict(Counter(labels["problem"] for labels in firing if "problem" in labels))

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def _partitions(problem):
    """Those whose verdicts it says are held up. One that names none claims to hold up all."""
    if problem["status"] == "resolved":
        return frozenset()
    claim, _, _cause = problem["annotations"]["summary"].partition(":")  # A cause may name another topic's partition.
    if named := re.search(r"partition ([\d, ]+)", claim):
        return frozenset(map(int, re.findall(r"\d+", named[1])))
    return None
