"""TLS, passwords, tokens and access lists, against a real broker and a real Redis that demand them."""

import time
from contextlib import closing

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    UserScramCredentialUpsertion,
)

from harness import PARTITIONS, Line, eventually
from samples import belt_pairs
from tokens import SECRET, jwt, token_server
from wood_monitor import redis_client
from wood_monitor.commands.kafka_checks import check_kafka
from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.history import open_history
from wood_monitor.kafka.label_log import read_decisions
from wood_monitor.kafka.logins import forget_logins
from wood_monitor.local.children import free_port
from wood_monitor.local.programs import provide_programs
from wood_monitor.local.servers import local_stack
from wood_monitor.settings import load_settings

PASSWORD = "hunter2/#@: %"
PROTOCOLS = ("ssl", "sasl_ssl", "sasl_plaintext")
LOGIN = {"kafka_username": "monitor", "kafka_password": PASSWORD}
CLIENT = {"kafka_cert_file": "client.pem", "kafka_key_file": "client.key", "kafka_key_password": PASSWORD}
MODULES = "org.apache.kafka.common.security"
# As docs/security.md lists them, each on the names that start with the prefix and this.
RIGHTS = [
    "read topic .frames",
    "read topic .reports",
    "write topic .verdicts",
    "write topic .dead-letters",
    "write topic .alerts",
    "write topic .observations",
    "read topic .observations",
    "write topic .state",
    "read topic .state",
    "read group -monitor",
    "write transactional_id -monitor-",
]


def grant(line, prefix, rights):
    entries = []
    for operation, kind, ending in map(str.split, rights):
        names = ResourcePattern(ResourceType[kind.upper()], prefix + ending, ACLResourcePatternType.PREFIXED)
        entries.append(ACL("User:monitor", "*", ACLOperation[operation.upper()], ACLPermissionType.ALLOW, names))
    assert not line.admin.create_acls(entries)["failed"]


def prepare(line, rights):
    """As an administrator would, for a monitor that may create no topic."""
    shape = {"num_partitions": PARTITIONS["frames"], "replication_factor": 1}
    topics = {"observations": shape, "state": shape | {"configs": {"cleanup.policy": "compact"}}}
    line.admin.create_topics({f"{line.prefix}.{role}": each for role, each in topics.items()}, wait_for_metadata=True)
    grant(line, line.prefix, rights)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    locks = {"server": serialization.NoEncryption(), "client": serialization.BestAvailableEncryption(PASSWORD.encode())}
    for name, lock in locks.items():
        issued = authority.issue_cert("127.0.0.1")
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        key_pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
        (folder / f"{name}.key").write_bytes(key_pem)
        (folder / f"{name}.pem").write_bytes(issued.cert_chain_pems[0].bytes())
        (folder / f"{name}.store").write_bytes(key_pem + issued.cert_chain_pems[0].bytes())
    return folder


@pytest.fixture(scope="module")
def addresses():
    return {name: f"127.0.0.1:{free_port()}" for name in (*PROTOCOLS, "redis")}


@pytest.fixture(scope="module")
def line(certificates, addresses, model_folder):
    listeners = ",".join(f"{name.upper()}://{addresses[name]}" for name in PROTOCOLS)
    properties = {
        "listeners": listeners,
        "advertised.listeners": listeners,
        "listener.security.protocol.map": ",".join(
            ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}".upper() for name in ("plaintext", *PROTOCOLS))]
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "server.store",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",  # The tests' own plain clients.
        "ssl.principal.mapping.rules": "RULE:^.*$/monitor/",
    }
    for name in PROTOCOLS[1:]:
        plain = f'{MODULES}.plain.PlainLoginModule required user_monitor="{PASSWORD}";'
        properties[f"listener.name.{name}.plain.sasl.jaas.config"] = plain
        # Kafka's validator of unsigned tokens. The broker ends a session when its token expires.
        options = 'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka"'
        oauth = f"{MODULES}.oauthbearer.OAuthBearerLoginModule required {options};"
        properties[f"listener.name.{name}.oauthbearer.sasl.jaas.config"] = oauth
        properties[f"listener.name.{name}.oauthbearer.connections.max.reauth.ms"] = 3_600_000
        for bits in (256, 512):
            scram = f"{MODULES}.scram.ScramLoginModule required;"
            properties[f"listener.name.{name}.scram-sha-{bits}.sasl.jaas.config"] = scram
    with local_stack(kafka_properties=properties) as stack, closing(Line(stack, "secure", model_folder)) as line:
        for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
            line.admin.alter_user_scram_credentials([UserScramCredentialUpsertion("monitor", mechanism, PASSWORD)])
        options = {
            "bind": "127.0.0.1",
            "port": 0,
            "tls-port": addresses["redis"].partition(":")[2],
            "tls-cert-file": certificates / "server.pem",
            "tls-key-file": certificates / "server.key",
            "tls-auth-clients": "no",
            "requirepass": PASSWORD,
            "dir": stack.children.folder,
        }
        flags = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
        redis = stack.children.start("Redis with TLS", [provide_programs().redis, *flags])
        eventually(lambda: redis.check_running() or "Ready to accept" in redis.log.read_text())
        yield line


@pytest.fixture
def secured(line, certificates, addresses):
    def build(protocol, **changes):
        values = {
            "kafka": addresses[protocol],
            "kafka_security_protocol": protocol.upper(),
            **(LOGIN if protocol.startswith("sasl") else CLIENT),
            **({"kafka_ca_file": "ca.pem"} if protocol.endswith("ssl") else {}),
            "redis": f"rediss://{addresses['redis']}?ssl_ca_certs={certificates / 'ca.pem'}",
            "redis_password": PASSWORD,
            **changes,
        }
        return {name: certificates / v if name.endswith("_file") else v for name, v in values.items() if v}

    return build


@pytest.mark.parametrize(
    ("protocol", "mechanism"), [("ssl", None), ("sasl_ssl", "PLAIN"), ("sasl_plaintext", "SCRAM-SHA-256")]
)
def test_each_way_in_reaches_the_broker(line, secured, prefix, protocol, mechanism):
    grant(line, prefix, ["create topic .frames", "read topic .frames"])
    clients.ensure_topics(load_settings(**secured(protocol, kafka_sasl_mechanism=mechanism), prefix=prefix), ["frames"])
    assert f"{prefix}.frames" in line.admin.list_topics()


def test_the_daemon_works_through_tls_and_logs_no_secret_text_or_pixel(line, secured):
    prepare(line, RIGHTS)
    daemon = line.start(**secured("sasl_ssl", kafka_sasl_mechanism="SCRAM-SHA-512"), log_level="debug")
    ((image, _),) = belt_pairs(1, seed=0)
    line.pairs("sent", [(image, "private note"), (b"private pixels", "note"), (image, b'{"text": "private')])
    line.frame("uri", b'{"image_uri": "/private.jpg", "text": "private"}')
    verdicts = line.verdicts(4)
    assert verdicts["sent-0"]["calibration"] == "reference"
    eventually(lambda: "cam" in daemon.get("/")[1])
    findings = check_kafka(load_settings(**secured("sasl_ssl"), prefix=line.prefix))
    assert [each.result for each in findings if each.check == "permissions"] == ["ok"]
    settings = load_settings(**secured("sasl_ssl"), prefix=line.prefix)
    with open_history(settings) as history, pytest.raises(WoodError, match=r"refused access to .*labels"):
        read_decisions(history, settings)
    assert daemon.stop() == 0
    said = daemon.child.log.read_text() + str(verdicts) + str(line.read("dead-letters", 3))
    assert "frame_rejected" in said
    assert not [word for word in ("hunter2", "private", "JFIF") if word in said]


def test_a_replica_that_has_run_before_starts_without_a_side_topic_that_it_may_not_create(
    line, secured, prefix, model_folder
):
    with closing(Line(line.stack, prefix, model_folder)) as own:
        prepare(own, RIGHTS)
        own.pairs("first", belt_pairs(1, seed=0))
        daemon = own.start(**secured("sasl_plaintext"))
        own.verdicts(1)
        daemon.stop()
        own.delete("alerts")
        own.pairs("second", belt_pairs(1, seed=0))
        own.start(**secured("sasl_plaintext"))
        assert "second-0" in own.verdicts(2, alone=True)


@pytest.mark.parametrize(
    ("lacking", "named"),
    [
        ("write topic .verdicts", ".verdicts"),
        ("write topic .state", ".state"),
        (RIGHTS[-1], "TransactionalIdAuthorization"),
    ],
)
def test_a_missing_right_ends_the_daemon_and_is_named(line, secured, prefix, model_folder, lacking, named):
    with closing(Line(line.stack, prefix, model_folder)) as denied:
        prepare(denied, [right.replace(lacking, "describe " + lacking.partition(" ")[2]) for right in RIGHTS])
        denied.pairs("sent", belt_pairs(1, seed=0))
        child = denied.start(**secured("sasl_plaintext")).child
        assert child.process.wait(60) == 1
        last_line = child.log.read_text().splitlines()[-1]
        assert last_line.startswith("error: Kafka refused access")
        assert named in last_line
        (refusal,) = (
            each
            for each in check_kafka(load_settings(**secured("sasl_plaintext"), prefix=prefix))
            if each.check == "permissions"
        )
        assert refusal.detail.startswith("this user lacks Write on")
        assert (prefix + lacking.split()[-1] in refusal.detail, "," in refusal.detail) == (True, False)


@pytest.mark.parametrize(
    ("protocol", "changes", "message"),
    [
        ("sasl_ssl", {"kafka_password": "hunter2"}, "cannot reach Kafka.* kafka_password"),
        ("sasl_ssl", {"kafka_password": "hunter2", "kafka_sasl_mechanism": "scram-sha-512"}, "and kafka_password"),
        ("sasl_ssl", {"kafka_ca_file": "other-ca.pem"}, "certificate verify failed"),
        ("ssl", {"kafka_ca_file": "absent.pem"}, "kafka_ca_file .*No such file"),
        ("ssl", {"kafka_key_password": None}, "needs the right kafka_key_password"),
        ("ssl", {"kafka_cert_file": None, "kafka_key_file": None}, "cannot reach Kafka.* kafka_cert_file"),
    ],
)
def test_a_refusal_by_kafka_names_its_cause_and_no_password(secured, protocol, changes, message):
    with pytest.raises(WoodError, match=message) as error:
        clients.ensure_topics(load_settings(**secured(protocol, **changes), connect_timeout_s=3), [])
    assert "hunter2" not in str(error.value)


@pytest.fixture
def tokens():
    with token_server() as server:
        yield server


@pytest.fixture
def with_oauth(secured, prefix):
    def build(**values):
        no_password = dict.fromkeys(LOGIN)
        return load_settings(**secured("sasl_ssl", **no_password | values), prefix=prefix)

    yield build
    forget_logins()


def test_a_client_outlives_its_tokens_and_an_outage_of_their_server(line, with_oauth, tokens, prefix):
    grant(line, prefix, ["create topic .frames", "write topic .frames"])
    tokens.life_s = 1.5
    settings = with_oauth(**tokens.settings, kafka_oauth_extensions="logicalCluster=lkc-1,identityPoolId=pool-2")
    clients.ensure_topics(settings, ["frames"])
    with closing(clients.new_producer(settings)) as producer:
        for _ in range(8):
            producer.send(f"{prefix}.frames", b"", partition=0).get(10)
            time.sleep(0.25)
        tokens.status = 503
        time.sleep(tokens.life_s + 0.2)
        sent = producer.send(f"{prefix}.frames", b"", partition=0)
        time.sleep(0.3)
        assert not sent.is_done
        tokens.status = 200
        assert sent.get(20).offset == 8


def test_a_token_from_a_file_reaches_the_broker(line, with_oauth, prefix, tmp_path):
    grant(line, prefix, ["create topic .frames", "read topic .frames"])
    (file := tmp_path / "token").write_text(jwt("monitor", "kafka", 600) + "\n")
    clients.ensure_topics(with_oauth(kafka_sasl_mechanism="OAUTHBEARER", kafka_oauth_token_file=file), ["frames"])
    assert f"{prefix}.frames" in line.admin.list_topics()


def test_a_token_that_the_broker_refuses_is_explained_and_not_shown(with_oauth, tokens):
    settings = with_oauth(**tokens.settings | {"kafka_oauth_scope": "other"}, connect_timeout_s=1.5)
    with pytest.raises(WoodError, match=r"cannot reach Kafka.* the token's issuer, audience, scope") as error:
        clients.ensure_topics(settings, [])
    assert not [secret for secret in (SECRET, *tokens.issued, "\n") if secret in str(error.value)]


def test_a_refusal_by_redis_names_its_cause(secured, addresses):
    with pytest.raises(WoodError, match="invalid username-password pair"):
        redis_client.connect(load_settings(**secured("ssl", redis_password="wrong")))
    with pytest.raises(WoodError, match="certificate verify failed"):
        redis_client.connect(load_settings(**secured("ssl", redis=f"rediss://{addresses['redis']}")))
