"""Takes alerts and problems to a receiver, on a thread of its own, so that no verdict and no other receiver waits."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Protocol

import redis
import requests
import structlog
from pydantic import SecretStr

from wood_monitor import metrics
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.messages import Alert, Problem

log = structlog.get_logger(__name__)

TIMEOUT_S = 10
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 60
REDIS_PAUSE_S, CLOSE_TIMEOUT_S = 2, 3
MAX_UNSENT_PROBLEMS = 100
# Alerts that come this close together share a message, which waits no longer than the second time.
QUIET_S, LONGEST_GATHERING_S = 4, 20
# The receiver will never take this very alert. Any other failure may pass, or be put right by the operator.
FINAL_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


class DeliveryError(Exception):
    """Its text follows the receiver's name, and holds no secret. `status` is HTTP's."""

    def __init__(self, what: str, status: int | None = None, is_final: bool = False) -> None:
        super().__init__(what)
        self.status, self.is_final = status, is_final or status in FINAL_STATUSES


class Receiver(Protocol):
    """Both methods raise DeliveryError. `route` names its list in the outbox, and starts with its kind of problem."""

    name: str
    route: str
    alerts_at_once: int

    def send(self, alerts: Sequence[Alert]) -> None: ...

    def tell(self, problem: Problem) -> None: ...


class Courier:
    """Starts a thread that delivers one receiver's alerts in order, and retries with a growing pause."""

    def __init__(self, outbox: Outbox, receiver: Receiver) -> None:
        self._outbox, self._receiver, self.kind = outbox, receiver, receiver.route.partition(":")[0]
        self._outage: str | None = None
        self._refusal: str | None = None  # It stands until the receiver has taken something.
        self._problems: deque[Problem] = deque(maxlen=MAX_UNSENT_PROBLEMS)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name=receiver.route, daemon=True)
        self._thread.start()

    @property
    def failure(self) -> str | None:
        return self._outage or self._refusal

    def tell(self, problem: Problem) -> None:
        """Have a replica's own problem delivered. It waits in memory, since Redis may be the problem."""
        if problem.kind != self._receiver.route and not (self._outage and problem.kind == self.kind):
            self._problems.append(problem)

    def close(self) -> None:
        """Give the problems that are waiting a few seconds."""
        self._closed.set()
        self._thread.join(CLOSE_TIMEOUT_S if self._problems else 0)

    def _run(self) -> None:
        pause_s = FIRST_PAUSE_S
        while not self._closed.wait(pause_s):
            try:
                while not self._closed.is_set() and self._deliver_next():
                    pause_s, self._outage = FIRST_PAUSE_S, None
                if not (self._outage and self._outbox.owed(self._receiver.route)):  # Or it was another replica's turn.
                    pause_s, self._outage = FIRST_PAUSE_S, None
            except redis.RedisError:
                pause_s = REDIS_PAUSE_S  # The stream's own thread reports it.
            except Exception as error:
                pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
                self._outage = failure_of(self._receiver.name, error)
                status = getattr(error, "status", None)
                log.warning(f"{self.kind}_failed", error=self._outage, status=status, retry_in_s=pause_s)
        with suppress(DeliveryError):
            while self._problems:
                self._deliver_next()

    def _deliver_next(self) -> bool:
        if not self._problems:
            self._gather()
            return self._outbox.deliver(self._receiver.route, self._hand_over, self._receiver.alerts_at_once)
        self._hand_over(self._problems[0])
        self._problems.popleft()
        return True

    def _gather(self) -> None:
        """A power cut or a failed switch fires many incidents within seconds."""
        deadline, known = time.monotonic() + LONGEST_GATHERING_S, 0
        while not self._outage and time.monotonic() < deadline:
            owed = self._outbox.owed(self._receiver.route)
            if owed <= known or owed >= self._receiver.alerts_at_once or self._closed.wait(QUIET_S):
                return
            known = owed

    def _hand_over(self, news: Problem | list[Alert]) -> None:
        try:
            self._receiver.tell(news) if isinstance(news, Problem) else self._receiver.send(news)
        except DeliveryError as error:
            if not error.is_final:
                raise
            metrics.WEBHOOK_POSTS.labels("refused").inc()
            self._refusal = f"{self._receiver.name} {error}, so a message was dropped"
            incident_id = None if isinstance(news, Problem) else news[0].incident_id
            log.error(f"{self.kind}_refused", status=error.status, incident_id=incident_id)
        else:
            metrics.WEBHOOK_POSTS.labels("delivered").inc()
            self._refusal = None


def failure_of(name: str, error: Exception) -> str:
    """Count a failed delivery, and describe it. Any other error's text might hold the URL, which is often a secret."""
    metrics.WEBHOOK_POSTS.labels("failed").inc()
    return f"{name} {error if isinstance(error, DeliveryError) else f'fails ({type(error).__name__})'}"


def post(url: str, body: object, token: SecretStr | None) -> str:
    """Post JSON, follow no redirect, and return the answer's Date header, which may be empty. Raises DeliveryError."""
    headers = {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
    try:
        with requests.post(
            url, json=body, headers=headers, timeout=TIMEOUT_S, allow_redirects=False, stream=True
        ) as response:
            status = response.status_code
    except requests.RequestException as error:
        raise DeliveryError(f"cannot be reached ({type(error).__name__})") from None
    if status >= HTTPStatus.MULTIPLE_CHOICES:
        raise DeliveryError(f"answers {status}", status)
    return response.headers.get("Date", "")
