"""Every setting. `make docs` writes docs/settings.md from the text here."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr
from pydantic_settings import NoDecode

from wood_monitor.messages import PictureCause
from wood_monitor.settings.cameras import CheckedMask, Period

LOCAL_KAFKA_PORT = 19092
LOCAL_REDIS_PORT = 16379
MAX_IMAGE_BYTES = 512 * 2**20


def _matching(pattern: str, expectation: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"should be {expectation}")
        return value

    return AfterValidator(check)


def _check_brokers(value: str) -> str:
    for address in value.split(","):
        match = re.fullmatch(r"[^\s/]+:(\d+)", address.strip())
        if not match or not 0 < int(match[1]) < 2**16:
            raise ValueError("should be HOST:PORT, or several with commas")
    return value


def _check_pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f"should be a regular expression ({error})") from None
    if re.fullmatch(value, ""):
        raise ValueError("should not match an empty text, which would cut every word apart")
    return value


def _auto_in_any_case(value: object) -> object:
    return "auto" if isinstance(value, str) and value.lower() == "auto" else value


Switch = Annotated[bool | Literal["auto"], BeforeValidator(_auto_in_any_case)]
Pattern = Annotated[str, AfterValidator(_check_pattern)]
Name = Annotated[str, _matching(r"[A-Za-z0-9._-]{1,200}", "letters, digits, '.', '_' and '-'")]
Brokers = Annotated[str, AfterValidator(_check_brokers)]
Device = Annotated[str, _matching(r"auto|cpu|cuda(:\d+)?", "auto, cpu, cuda or cuda:N")]
ExtensionName = Annotated[str, _matching(r"(?!auth$)[A-Za-z]+", "letters, and not `auth`")]
ExtensionValue = Annotated[str, _matching(r"[ -~]+", "printable ASCII, as in NAME=VALUE")]
ImageRoot = Annotated[str, _matching(r"(file://)?/.*|s3://[^/]+(/.*)?", "an absolute path or s3://BUCKET/FOLDER")]
KeyPlace = Annotated[str, _matching(r"key|(key|header|field):.+", "key, key:NAME, header:NAME or field:NAME")]
Format = Literal["plain", "avro", "protobuf", "json_schema"]


class Group(BaseModel, frozen=True, use_attribute_docstrings=True):
    """One table of the manual."""


class ModelSettings(Group, title="Model"):
    model: Path | None = None
    """A model folder or a [registry](retraining.md). With none, only pictures are checked.
    Flag: `--model`."""
    device: Device = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes CUDA where there is one. `fit` uses it too."""
    processes: Annotated[Annotated[int, Field(ge=1, le=64)] | Literal["auto"], BeforeValidator(_auto_in_any_case)] = (
        "auto"
    )
    """How many [processes](performance.md#several-processes) `run` uses. `auto` keeps to one on a CPU, and on a GPU
    adds more while it is behind."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`float32` or `bfloat16`. `auto` takes bfloat16 on GPUs from Ampere on, and on x86 processors with AVX-512 BF16 or
    AMX. `fit` uses it too."""
    compile_encoders: bool = False
    """Whether `wood-monitor` builds the encoders' layers with [torch.compile](performance.md#compiling), which needs
    a C++ compiler and delays the start."""
    batch_size: int | None = Field(default=None, ge=1, le=1024)
    """A batch closes at this many frames. By default it suits the hardware: with the default backbone 8 for each core,
    or 256 on a GPU, and never more."""
    batch_wait_s: float = Field(default=0.25, ge=0)
    """A batch also closes when its oldest frame has waited this long."""


class ServerSettings(Group, title="Servers"):
    kafka: Brokers = f"127.0.0.1:{LOCAL_KAFKA_PORT}"
    """Brokers, separated by commas. Flag: `--kafka`."""
    redis: SecretStr = SecretStr(f"redis://127.0.0.1:{LOCAL_REDIS_PORT}")
    """A Redis or Valkey URL. It is never logged. Flag: `--redis`."""
    redis_sentinels: Brokers | None = None
    """Sentinels, as `HOST:PORT` with commas. They then name the server, and `redis` gives only its other options."""
    redis_sentinel_service: str = "mymaster"
    """The name by which they know it."""
    prefix: Name = "wood"
    """Starts the names of the topics, the group (`<prefix>-monitor`) and the Redis keys. Flag: `--prefix`."""
    frames_topic: Name | None = None
    """By default `<prefix>.frames`."""
    reports_topic: Name | None = None
    """By default `<prefix>.reports`."""
    verdicts_topic: Name | None = None
    """By default `<prefix>.verdicts`. The three output topics may be one and the same."""
    alerts_topic: Name | None = None
    """By default `<prefix>.alerts`."""
    dead_letters_topic: Name | None = None
    """By default `<prefix>.dead-letters`."""
    labels_topic: Name | None = None
    """By default `<prefix>.labels`. If you create it yourself, set `cleanup.policy=compact`."""
    new_topic_partitions: int = Field(default=3, ge=1)
    """For topics that `run` or `send` has to create. Existing topics are never changed."""
    new_topic_replicas: int | None = Field(default=None, ge=1)
    """Their replication factor. By default it is 3, or the number of brokers if that is less."""
    max_message_bytes: int = Field(default=10 * 2**20, ge=2**16, le=64 * 2**20)
    """The size limit of those new topics, and of what `send` sends. A cluster that refuses it is asked for 8 MiB."""
    replica_id: Name | None = None
    """A name that is unique to this replica and stays across restarts. With one, a restart aborts a transaction that a
    crash left open. Without, readers wait up to 30 s for it to time out."""
    connect_timeout_s: float = Field(default=10, gt=0)
    """How long to try to reach Kafka at the start."""
    session_timeout_s: float = Field(default=15, ge=1, le=120)
    """How long a dead replica keeps its partitions."""
    stall_timeout_s: float = Field(default=300, gt=0)
    """A batch or commit that takes this long ends the process. A replica that [does no work](operations.md#health)
    says so after a tenth of it, and fails `/healthz` at half."""


class SecuritySettings(Group, title="Security"):
    """[security.md](security.md) has examples."""

    kafka_security_protocol: Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"] = "plaintext"
    """Or `ssl`, `sasl_ssl` or `sasl_plaintext`, in any case."""
    kafka_sasl_mechanism: Literal["plain", "scram-sha-256", "scram-sha-512", "oauthbearer", "aws_msk_iam"] = "plain"
    """Or `scram-sha-256`, `scram-sha-512`, [`oauthbearer`](security.md#oauth) or
    [`aws_msk_iam`](security.md#amazon-msk)."""
    kafka_username: str | None = None
    """For `plain` and SCRAM."""
    kafka_password: SecretStr | None = None
    """For `plain` and SCRAM."""
    kafka_oauth_token_url: SecretStr | None = None
    """Where `oauthbearer` asks for its tokens. It is never logged."""
    kafka_oauth_client_id: str | None = None
    """Our name at that server."""
    kafka_oauth_client_secret: SecretStr | None = None
    """Our secret there."""
    kafka_oauth_scope: str | None = None
    """The scopes to ask it for, separated by spaces."""
    kafka_oauth_audience: str | None = None
    """The audience to ask it for, which Auth0 needs."""
    kafka_oauth_ca_file: Path | None = None
    """The authorities that may sign its certificate, in PEM. By default the public ones."""
    kafka_oauth_token_file: Path | None = None
    """A file that something else keeps a fresh token in, in place of a token server."""
    kafka_oauth_extensions: Annotated[dict[ExtensionName, ExtensionValue], NoDecode] = {}
    """SASL extensions to send with the token: a mapping, or one text as in
    `logicalCluster=lkc-1,identityPoolId=pool-2`."""
    kafka_ca_file: Path | None = None
    """The authorities that may sign the brokers' certificates, in PEM. By default the system's."""
    kafka_cert_file: Path | None = None
    """Our certificate, in PEM, for brokers that ask for one."""
    kafka_key_file: Path | None = None
    """Its key, unless that file holds it too."""
    kafka_key_password: SecretStr | None = None
    """For an encrypted key."""
    redis_password: SecretStr | None = None
    """Used where the URL has none. It needs no escaping."""
    redis_sentinel_username: str | None = None
    """For Sentinels with access lists."""
    redis_sentinel_password: SecretStr | None = None
    """For Sentinels that ask for one."""


class InputSettings(Group, title="Input"):
    id_field: str = "id"
    """The name of the id in frames and reports that have fields. Dots lead into objects, as in `meta.serial`."""
    source_field: str = "source"
    """The same for the source."""
    image_field: str = "image"
    """For the image in base64."""
    image_uri_field: str = "image_uri"
    """For the image's URI."""
    text_field: str = "text"
    """For the text."""
    report_id_field: str | None = None
    """For reports whose `id_field` differs from the frames'."""
    report_text_field: str | None = None
    """The same for `text_field`."""
    frame_key: KeyPlace = "key"
    """What a frame is [paired by](kafka.md#pairing-by-a-field-or-header): its record's `key`, `header:NAME`,
    `field:NAME` in its value, or `key:NAME` in a JSON key."""
    report_key: KeyPlace = "key"
    """The same for a report."""
    frames_format: Format = "plain"
    """`plain` is an image file or JSON. `avro`, `protobuf` and `json_schema` are values [from a schema registry's
    serializers](kafka.md#avro-protobuf-and-json-schema)."""
    reports_format: Format | Literal["text"] = "plain"
    """The same for the reports, where `plain` is text or JSON. With `text`, even a value like `[12]` is the note."""
    schema_registry_url: SecretStr | None = None
    """The registry's address, or several with commas. `avro` and `protobuf` need it. It is never logged."""
    schema_registry_login: SecretStr | None = None
    """`USER:PASSWORD` for it, or Confluent Cloud's `KEY:SECRET`."""
    schema_registry_ca_file: Path | None = None
    """The authorities that may sign its certificate, in PEM. By default the public ones."""
    image_roots: Annotated[tuple[ImageRoot, ...], NoDecode] = ()
    """The folders and `s3://` prefixes that an [`image_uri`](security.md#images-by-uri) may lead into: a list, or one
    text with commas."""
    image_timeout_s: float = Field(default=10, gt=0)
    """How long to wait for such an image."""
    max_image_bytes: int = Field(default=MAX_IMAGE_BYTES, ge=1)
    """The most that it may hold."""
    join_window_s: float = Field(default=30, ge=0)
    """The most that a frame's and its report's timestamps may differ."""
    report_lifetime_s: float = Field(default=0, ge=0)
    """How long a report [stands](kafka.md#notes-that-stand-until-they-are-replaced) for later frames with its key,
    unless it is replaced. It is never less than `join_window_s`."""
    join_disorder_s: float = Field(default=2, ge=0)
    """The most that a record's timestamp may lag its arrival at the broker, clock skew included. Every joined verdict
    waits this long."""
    order_wait_s: float = Field(default=40, ge=0)
    """The longest that a frame [waits for earlier ones](guarantees.md#order), if they lack their report or their
    partition is stuck."""
    max_waiting_bytes: int = Field(default=256 * 2**20, ge=1)
    """Reading frames pauses when this much is waiting for reports, or for the worker."""
    max_reports: int = Field(default=1_000_000, ge=1)
    """The most reports that a replica holds. Beyond that it drops the oldest, and logs `reports_dropped`."""
    producer_timeout_s: float = Field(default=60, ge=0)
    """How long your producers wait for a broker that has stopped answering, which is librdkafka's `socket.timeout.ms`.
    [After an outage](guarantees.md#after-an-outage), no frame is called `unpaired` until they have tried again."""


class NoteSettings(Group, title="Notes"):
    """[stations.md](stations.md#how-a-note-is-read) explains these."""

    notes: bool = True
    """False for sources that have no notes. Their frames wait for no report, and only their pictures are checked."""
    ignore_patterns: Annotated[tuple[Pattern, ...], NoDecode] = ()
    """Regular expressions for the parts of a note to leave out, in any case: a list, or a single one. Give `fit` the
    same."""
    ignore_codes: Switch = "auto"
    """Whether `fit` makes a model that leaves out lot numbers and other codes. `auto` does where the notes repeat or
    come from fixed cameras."""


class CameraSettings(Group, title="Fixed cameras"):
    """[cameras.md](cameras.md) explains these."""

    fixed_view: Switch = "auto"
    """Whether a source is checked against a memory of its own view. `auto` decides from each source's frames."""
    view_alert_frames: int = Field(default=7, ge=1)
    """How many faulty frames in a row fire an alert for such a source."""
    view_alert_s: float = Field(default=5, ge=0)
    """How long the fault must also have lasted, and how long it must be gone to resolve. Dirt, other damage and wrong
    notes take three times as long to fire."""
    view_tolerance: float = Field(default=1, ge=0.5, le=10)
    """Multiplies the limits for blur, dirt, other damage and a scene's note. Above 1, fewer frames are flagged."""
    view_ignore: Annotated[tuple[PictureCause, ...], NoDecode] = ()
    """Causes that are no fault, such as `too_dark` in a room whose lights go off: a list, or one text with commas."""
    mask: CheckedMask = ()
    """[Parts of the picture](cameras.md#masks-and-schedules) that the view leaves out, as boxes of `[left, top, right,
    bottom]` from 0 to 1."""
    frozen_after_s: float = Field(default=10, ge=0)
    """How long such a source's picture must stand still, as well as for `frozen_after_frames`. A codec that repeats a
    still scene gets 15 times as long."""
    skip_unchanged: bool = True
    """Whether a frame that repeats a recent picture and note [skips the model](judging.md#unchanged-frames)."""


class SourceSettings(Group, title="Single sources"):
    sources: dict[str, dict[str, Any]] = {}
    """A source's name, or a glob, leads to [the settings that differ for it](cameras.md#settings-for-one-source)."""
    schedule: tuple[Period, ...] = ()
    """The [hours and days](cameras.md#masks-and-schedules) in which other settings hold."""
    time_zone: ZoneInfo = ZoneInfo("UTC")
    """The zone of a schedule's hours and of the times in messages to people, such as `Europe/Berlin`."""


class AlertSettings(Group, title="Threshold and alerts"):
    """[judging.md](judging.md) explains these."""

    false_alarm_rate: float = Field(default=0.05, gt=0, le=0.5)
    """The share of normal pairs to flag. The model must have been calibrated on at least 1 / rate pairs: all of its
    pairs, or a fifth with `light` and `paper`."""
    alert_slack: float = Field(default=0.15, gt=0.05, lt=1)
    """The share of high scores, or of unscored frames, that a source may have without heading for an alert."""
    alert_limit: float = Field(default=50, gt=0)
    """How many beyond that share fire an alert. In a run of high scores, a plain one counts as several."""
    frozen_after_frames: int = Field(default=50, ge=0)
    """How many repeats of one picture fire an alert. 0 turns that off."""
    silent_after_s: float = Field(default=600, ge=0)
    """How long a source may send nothing before an alert. 0 turns that off, for sources that work in shifts."""
    state_ttl_days: int = Field(default=30, ge=1)
    """A source that has sent nothing for this long is forgotten, unless it has an open incident."""
    notify: Annotated[tuple[SecretStr, ...], NoDecode] = ()
    """[Apprise URLs](site.md#messages-to-people) for chat, mail, push and MQTT: a list, or one text with spaces. They
    are never logged."""
    console_url: str | None = None
    """The console's address as people reach it, for the links in alerts. By default it follows from `http_host` and
    `http_port`."""
    webhook_url: SecretStr | None = None
    """Where to [post alerts](on-call.md#getting-alerts). It is never logged."""
    webhook_token: SecretStr | None = None
    """Sent with them as a bearer token."""
    alertmanager_url: Annotated[tuple[SecretStr, ...], NoDecode] = ()
    """The address of every instance of [your Alertmanager](on-call.md#alertmanager): a list, or one text with commas.
    It is never logged."""
    alertmanager_token: SecretStr | None = None
    """Sent to each as a bearer token."""


class RetrainingSettings(Group, title="Retraining"):
    """[retraining.md](retraining.md) explains these."""

    retrain_days: float = Field(default=7, gt=0)
    """How far back to sample the traffic."""
    retrain_max_pairs: int = Field(default=2000, ge=1)
    """The size of that sample, and how many of the latest labels of each kind are used."""
    retrain_min_pairs: int = Field(default=100, ge=1)
    """With fewer new pairs in it, no new label and no new `--data`, nothing is trained."""
    retrain_every: str | None = None
    """How often `watch` retrains, such as `1d`. By default it never does."""
    kept_versions: int = Field(default=5, ge=1)
    """How many earlier versions the registry keeps for rollbacks."""


class SiteSettings(Group, title="One machine"):
    """[site.md](site.md) explains these."""

    data: Path | None = None
    """The folder in which `watch` and `stack` keep their data, by default `~/.local/share/wood-monitor`. If it is set,
    `run` announces when that disk is nearly full. Flag: `--data`."""
    max_disk_gb: float = Field(default=20, ge=0.5)
    """How much their Kafka may keep. The oldest frames and verdicts go first."""


class ObservationSettings(Group, title="Observation"):
    http_port: int | None = Field(default=None, ge=1, le=65535)
    """Serves the [console](console.md), `/healthz`, `/readyz` and `/metrics`. Flag: `--http-port`."""
    http_host: str = "127.0.0.1"
    """The address of that port."""
    http_token: SecretStr | None = None
    """At least 16 characters, which the [console](console.md#who-can-use-it) then asks for. Without one it answers only
    on loopback."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug` adds a line for each batch. Also `warning` and `error`."""
