"""What kafka-python would say to a broker with OAuth and with MSK's IAM. No broker and no AWS host is contacted."""

import json
import os
import socket
import ssl
import sys
import time

import pytest
import trustme
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from kafka.errors import KafkaConnectionError
from kafka.net.sasl import get_sasl_mechanism
from structlog.testing import capture_logs

from harness import eventually
from tokens import token_server
from wood_monitor.errors import WoodError
from wood_monitor.kafka import logins, patches  # noqa: F401  It registers our MSK mechanism.
from wood_monitor.kafka.security import kafka_security
from wood_monitor.settings import load_settings

MSK_HOST = "b-1.line.abc123.c2.kafka.eu-west-1.amazonaws.com"
KEYS = {"AWS_ACCESS_KEY_ID": "MADEUP", "AWS_SECRET_ACCESS_KEY": "hunter2", "AWS_SESSION_TOKEN": "made/up+token="}


@pytest.fixture(autouse=True)
def _no_real_logins(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    yield
    logins.forget_logins()


@pytest.fixture
def tokens():
    with token_server() as server:
        yield server
        logins.forget_logins()


def options_for(**values):
    return kafka_security(load_settings(kafka_security_protocol="sasl_ssl", **values))


def greeting(options, host="broker"):
    return get_sasl_mechanism(options["sasl_mechanism"])(host=host, **options).auth_bytes().decode()


def refusal(**values):
    with pytest.raises(WoodError) as error:
        options_for(**values)
    assert not [secret for secret in ("hunter2", "\n") if secret in str(error.value)]
    return str(error.value)


@pytest.mark.parametrize(("takes_basic", "requests"), [(True, 1), (False, 2)])
def test_all_clients_share_one_token_and_send_the_extensions(tokens, monkeypatch, takes_basic, requests):
    tokens.takes_basic = takes_basic
    monkeypatch.setenv("WOOD_KAFKA_OAUTH_EXTENSIONS", "logicalCluster=lkc-1, identityPoolId=pool-2")
    greetings = {greeting(options_for(**tokens.settings)) for _ in range(3)}
    assert greetings == {f"n,,\1auth=Bearer {tokens.issued[0]}\1logicalCluster=lkc-1\1identityPoolId=pool-2\1\1"}
    assert tokens.asked == requests


def test_a_token_is_renewed_early_and_a_hanging_server_keeps_no_client_waiting(tokens):
    tokens.life_s = 1.6
    options = options_for(**tokens.settings)
    tokens.awake.clear()
    eventually(lambda: tokens.asked == 2, timeout_s=10)
    assert tokens.issued[0] in greeting(options_for(**tokens.settings))
    tokens.awake.set()
    eventually(lambda: tokens.issued[0] not in greeting(options), timeout_s=10)


def test_an_expired_token_is_a_failure_that_clients_retry(tokens):
    tokens.life_s = 0.1
    options_for(**tokens.settings)
    with capture_logs() as logs:
        tokens.status = 503
        eventually(lambda: logs, timeout_s=10)
    time.sleep(0.05)
    with pytest.raises(KafkaConnectionError, match="expired: the token server answered 503"):
        greeting(options_for(**tokens.settings))
    assert logs[0]["event"] == "kafka_login_failed"


def test_a_token_servers_failure_is_one_line_with_no_secret(tokens):
    wrong = refusal(**tokens.settings | {"kafka_oauth_client_secret": "hunter2"})
    assert wrong.startswith("the token server refused us (401, invalid_client); check kafka_oauth_client_id")
    tokens.body = {"access_token": "hunter2\1"}
    assert "answered 200 with no token" in refusal(**tokens.settings)
    tokens.awake.clear()
    assert "(ReadTimeout); check kafka_oauth_token_url" in refusal(**tokens.settings, connect_timeout_s=0.1)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{dead.getsockname()[1]}/hunter2"
        assert "cannot reach the token server" in refusal(**tokens.settings | {"kafka_oauth_token_url": url})


def test_the_token_servers_certificate_is_checked(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with token_server(context) as tokens:
        assert "TLS with the token server failed" in refusal(**tokens.settings)
        values = tokens.settings | {"kafka_oauth_ca_file": tmp_path / "ca.pem"}
        assert "cannot read kafka_oauth_ca_file" in refusal(**values)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        assert greeting(options_for(**values)) == f"n,,\1auth=Bearer {tokens.issued[0]}\1\1"


def test_a_token_file_is_checked_and_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "RENEW_S", 0.02)
    values = {"kafka_sasl_mechanism": "oauthbearer", "kafka_oauth_token_file": (file := tmp_path / "token")}
    assert "No such file" in refusal(**values)
    file.write_text("token: hunter2")
    assert "should hold one token" in refusal(**values)
    file.write_text("first\n")
    options = options_for(**values)
    assert "Bearer first\1" in greeting(options)
    file.write_text("second")
    eventually(lambda: "Bearer second\1" in greeting(options), timeout_s=10)


@pytest.mark.parametrize(
    ("host", "variable", "region"),
    [
        (MSK_HOST, "AWS_REGION", "eu-west-1"),
        ("boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com", "AWS_REGION", "us-east-2"),
        ("kafka.example.org", "AWS_REGION", "ap-south-1"),
        ("kafka.example.org", "AWS_DEFAULT_REGION", "ap-south-1"),
    ],
)
def test_the_login_to_msk_is_signed_as_botocore_signs(monkeypatch, host, variable, region):
    for name, value in (KEYS | {variable: "ap-south-1"}).items():
        monkeypatch.setenv(name, value)
    said = json.loads(greeting(options_for(kafka=f"{host}:9098", kafka_sasl_mechanism="AWS_MSK_IAM"), host))
    request = AWSRequest("GET", f"https://{host}/", params={"Action": "kafka-cluster:Connect"})
    request.context["timestamp"] = said["x-amz-date"]
    signer = SigV4QueryAuth(Credentials(*KEYS.values()), "kafka-cluster", region, expires=900)
    signer._modify_request_before_signing(request)
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert (said["x-amz-signature"], said["x-amz-security-token"]) == (expected, KEYS["AWS_SESSION_TOKEN"])


@pytest.mark.parametrize(
    ("host", "variables", "message"),
    [
        ("kafka.example.org", KEYS, "set AWS_REGION"),
        (MSK_HOST, {}, "found no AWS credentials"),
        (MSK_HOST, {"AWS_ACCESS_KEY_ID": "MADEUP"}, "(PartialCredentialsError)"),
        (MSK_HOST, {"AWS_PROFILE": "absent"}, "(ProfileNotFound)"),
    ],
)
def test_what_msk_lacks_is_named(monkeypatch, host, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in refusal(kafka=f"{host}:9098", kafka_sasl_mechanism="aws_msk_iam")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    assert "[msk]" in refusal(kafka_sasl_mechanism="aws_msk_iam")


def test_the_token_server_is_told_the_audience(tokens):
    logins.OAuthLogin(
        load_settings(**tokens.settings, kafka_security_protocol="sasl_ssl", kafka_oauth_audience="brokers")
    ).token()
    assert tokens.audience == "brokers"
