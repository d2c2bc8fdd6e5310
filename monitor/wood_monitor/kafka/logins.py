"""Kafka logins that expire: OAuth's tokens and AWS's credentials.

kafka-python asks for them on its I/O thread, where any wait would stop the heartbeats. So they are fetched ahead.
"""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote_plus

import requests
import structlog
from kafka.errors import KafkaConnectionError
from kafka.net.sasl.msk import AwsMskIamClient
from kafka.net.sasl.oauth import AbstractTokenProvider
from pydantic import BaseModel, Field, ValidationError

from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

RENEW_S = 60  # For what does not say how long it lasts.
SHORTEST_PAUSE_S, RETRY_S = 0.5, 5
TOKEN = r"^[!-~]+$"
# RFC 6749's. Anything else that a token server says may quote the request.
OAUTH_ERRORS = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
)

Value = TypeVar("Value")


class _Renewed(Generic[Value]):
    """A value that is fetched at once, and then again on a thread whenever half of its life is over.

    `fetch` returns it with the seconds that it lasts, if it knows them, or raises WoodError.
    """

    def __init__(self, fetch: Callable[[], tuple[Value, float | None]]) -> None:
        self._fetch = fetch
        self._failure = ""
        self.closed = threading.Event()
        threading.Thread(target=self._run, args=[self._renew()], name="kafka-login", daemon=True).start()

    def get(self) -> Value:
        value, expires_at = self._current
        if time.monotonic() >= expires_at:
            # The clients retry this error, as they do while a broker is away.
            raise KafkaConnectionError(f"the token has expired: {self._failure or 'no new one has come yet'}")
        return value

    def _renew(self) -> float:
        asked_at = time.monotonic()
        value, life_s = self._fetch()
        self._current, self._failure = (value, asked_at + (life_s or math.inf)), ""
        return max(SHORTEST_PAUSE_S, life_s / 2) if life_s else RENEW_S

    def _run(self, pause_s: float) -> None:
        while not self.closed.wait(pause_s):
            try:
                pause_s = self._renew()
            except WoodError as error:
                if str(error) != self._failure:
                    log.warning("kafka_login_failed", error=str(error))
                self._failure, pause_s = str(error), min(pause_s, RETRY_S)


_renewed: dict[tuple[object, ...], _Renewed[Any]] = {}
_lock = threading.Lock()


def _shared(fetch: Callable[..., tuple[Value, float | None]], *arguments: object) -> _Renewed[Value]:
    """One for all of a process's clients, so that only the first of them waits for it, or can fail for want of it."""
    with _lock:
        if (key := (fetch, *arguments)) not in _renewed:
            _renewed[key] = _Renewed(partial(fetch, *arguments))
        return _renewed[key]


def forget_logins() -> None:
    """Stop renewing every login, so that the next client fetches its own."""
    with _lock:
        while _renewed:
            _renewed.popitem()[1].closed.set()
        _aws_session.cache_clear()


class OAuthLogin(AbstractTokenProvider):  # type: ignore[misc]
    """Gives kafka-python the current token, from a token server or a file. Raises WoodError if there is no first."""

    def __init__(self, settings: Settings) -> None:
        self._extensions = settings.kafka_oauth_extensions
        if settings.kafka_oauth_token_file:
            self._token = _shared(_read_token, settings.kafka_oauth_token_file)
        else:
            self._token = _shared(_request_token, _Client.of(settings))

    def token(self) -> str:
        return self._token.get()

    def extensions(self) -> Mapping[str, str]:
        return self._extensions


class _Client(NamedTuple):
    url: str
    id: str
    secret: str
    scope: str | None
    audience: str | None
    ca_file: Path | None
    timeout_s: float

    @classmethod
    def of(cls, settings: Settings) -> "_Client":
        url, name = settings.kafka_oauth_token_url, settings.kafka_oauth_client_id
        secret = settings.kafka_oauth_client_secret
        if not (url and name and secret):
            raise WoodError("oauthbearer needs kafka_oauth_token_url with a client id and its secret")
        rest = (
            settings.kafka_oauth_scope,
            settings.kafka_oauth_audience,
            settings.kafka_oauth_ca_file,
            settings.connect_timeout_s,
        )
        return cls(url.get_secret_value(), name, secret.get_secret_value(), *rest)


class _Grant(BaseModel):
    access_token: str = Field(pattern=TOKEN)
    expires_in: float | None = Field(default=None, ge=0, le=threading.TIMEOUT_MAX)


def _request_token(client: _Client) -> tuple[str, float | None]:
    """No message quotes an error or an answer, since those may hold the URL, the secret or a token."""
    form = {"grant_type": "client_credentials", "scope": client.scope, "audience": client.audience}
    verify = str(client.ca_file) if client.ca_file else True
    post = partial(requests.post, client.url, timeout=client.timeout_s, verify=verify, allow_redirects=False)
    refusals = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED)
    try:
        response = post(data=form, auth=(quote_plus(client.id), quote_plus(client.secret)))
        if response.status_code in refusals:  # Some servers take the secret only in the body, or do not unquote it.
            response = post(data=form | {"client_id": client.id, "client_secret": client.secret})
    except requests.exceptions.SSLError:
        raise WoodError(
            "TLS with the token server failed; check kafka_oauth_token_url and kafka_oauth_ca_file"
        ) from None
    except (requests.RequestException, ValueError) as error:
        raise WoodError(
            f"cannot reach the token server ({type(error).__name__}); check kafka_oauth_token_url"
        ) from None
    except OSError:
        raise WoodError(f"cannot read kafka_oauth_ca_file {client.ca_file}") from None
    if response.status_code in refusals:
        code = next((f", {code}" for code in OAUTH_ERRORS if f'"{code}"' in response.text), "")
        raise WoodError(
            f"the token server refused us ({response.status_code}{code}); "
            "check kafka_oauth_client_id, kafka_oauth_client_secret and kafka_oauth_scope"
        )
    with suppress(ValidationError):
        grant = _Grant.model_validate_json(response.content)
        return grant.access_token, grant.expires_in
    raise WoodError(f"the token server answered {response.status_code} with no token; check kafka_oauth_token_url")


def _read_token(file: Path) -> tuple[str, None]:
    try:
        token = file.read_text(encoding="ascii", errors="replace").strip()
    except OSError as error:
        raise WoodError(f"cannot read kafka_oauth_token_file {file}: {error.strerror}") from None
    if not re.fullmatch(TOKEN, token):
        raise WoodError(f"kafka_oauth_token_file {file} should hold one token and nothing else")
    return token, None


class MskLogin:
    """The region and the current AWS credentials for MSK. Raises WoodError if either, or botocore, is missing."""

    def __init__(self, settings: Settings) -> None:
        self._aws = _shared(_aws_source, settings.kafka)

    def signer(self, host: str) -> AwsMskIamClient:
        """Return what signs a login to this broker."""
        region, credentials = self._aws.get()
        return AwsMskIamClient(host, credentials.access_key, credentials.secret_key, region, credentials.token)


@cache
def _aws_session() -> Any:
    """One is kept, since it remembers a role's credentials and renews them only as they near their end."""
    try:
        from botocore.session import Session
    except ImportError:
        raise WoodError("kafka_sasl_mechanism aws_msk_iam needs botocore: `pip install '.[msk]'`") from None
    return Session()


def _aws_source(brokers: str) -> tuple[tuple[str, Any], None]:
    session = _aws_session()
    # The signature must name the cluster's region, which need not be the one that we run in.
    named = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", brokers)
    try:
        region = named[1] if named else os.environ.get("AWS_REGION") or session.get_config_variable("region")
        found = session.get_credentials() if region else None
        credentials = found.get_frozen_credentials() if found else None
    except Exception as error:  # Each of botocore's sources fails in its own way, and some quote what they read.
        raise WoodError(
            f"cannot get AWS credentials for aws_msk_iam ({type(error).__name__}); check AWS's variables and files"
        ) from None
    if not region:
        raise WoodError("aws_msk_iam needs a region, and the brokers' names give none; set AWS_REGION")
    if not credentials:
        raise WoodError(
            "aws_msk_iam found no AWS credentials; attach a role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY"
        )
    return (region, credentials), None
