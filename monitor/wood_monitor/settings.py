"""Settings, from flags, then WOOD_* variables, then a YAML file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from wood_monitor.errors import WoodError, list_problems

LOCAL_KAFKA_PORT = 19092
LOCAL_REDIS_PORT = 16379
ENVIRONMENT_PREFIX = "WOOD_"
MAX_IMAGE_BYTES = 512 * 2**20
DEFAULT_BACKBONE = "google/siglip2-base-patch16-224"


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


Name = Annotated[str, _matching(r"[A-Za-z0-9._-]{1,200}", "letters, digits, '.', '_' and '-'")]
Brokers = Annotated[str, AfterValidator(_check_brokers)]
Device = Annotated[str, _matching(r"auto|cpu|cuda(:\d+)?", "auto, cpu, cuda or cuda:N")]
ImageRoot = Annotated[str, _matching(r"(file://)?/.*|s3://[^/]+(/.*)?", "an absolute path or s3://BUCKET/FOLDER")]


class Settings(BaseSettings):
    """docs/settings.md describes each field."""

    model_config = SettingsConfigDict(
        env_prefix=ENVIRONMENT_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    model: Path | None = None
    device: Device = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    batch_size: int | None = Field(default=None, ge=1, le=1024)
    batch_wait_s: float = Field(default=0.25, ge=0)

    kafka: Brokers = f"127.0.0.1:{LOCAL_KAFKA_PORT}"
    redis: SecretStr = SecretStr(f"redis://127.0.0.1:{LOCAL_REDIS_PORT}")
    prefix: Name = "wood"
    frames_topic: Name | None = None
    reports_topic: Name | None = None
    verdicts_topic: Name | None = None
    alerts_topic: Name | None = None
    dead_letters_topic: Name | None = None
    labels_topic: Name | None = None
    new_topic_partitions: int = Field(default=3, ge=1)
    max_message_bytes: int = Field(default=10 * 2**20, ge=2**16, le=64 * 2**20)
    replica_id: Name | None = None
    connect_timeout_s: float = Field(default=10, gt=0)
    session_timeout_s: float = Field(default=15, ge=1, le=120)
    stall_timeout_s: float = Field(default=300, gt=0)

    kafka_security_protocol: Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"] = "plaintext"
    kafka_sasl_mechanism: Literal["plain", "scram-sha-256", "scram-sha-512"] = "plain"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_ca_file: Path | None = None
    kafka_cert_file: Path | None = None
    kafka_key_file: Path | None = None
    kafka_key_password: SecretStr | None = None
    redis_password: SecretStr | None = None

    id_field: str = "id"
    source_field: str = "source"
    image_field: str = "image"
    image_uri_field: str = "image_uri"
    text_field: str = "text"
    report_id_field: str | None = None
    report_text_field: str | None = None

    image_roots: Annotated[tuple[ImageRoot, ...], NoDecode] = ()
    image_timeout_s: float = Field(default=10, gt=0)
    max_image_bytes: int = Field(default=MAX_IMAGE_BYTES, ge=1)

    join_window_s: float = Field(default=30, ge=0)
    join_disorder_s: float = Field(default=2, ge=0)
    max_waiting_bytes: int = Field(default=256 * 2**20, ge=1)

    false_alarm_rate: float = Field(default=0.05, gt=0, le=0.5)
    alert_slack: float = Field(default=0.15, gt=0.05, lt=1)
    alert_limit: float = Field(default=50, gt=0)
    frozen_after_frames: int = Field(default=50, ge=0)
    silent_after_s: float = Field(default=600, ge=0)
    state_ttl_days: int = Field(default=30, ge=1)
    webhook_url: SecretStr | None = None
    webhook_token: SecretStr | None = None

    retrain_days: float = Field(default=7, gt=0)
    retrain_max_pairs: int = Field(default=2000, ge=1)
    retrain_min_pairs: int = Field(default=100, ge=1)
    kept_versions: int = Field(default=5, ge=1)

    http_host: str = "127.0.0.1"
    http_port: int | None = Field(default=None, ge=1, le=65535)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("log_level", "kafka_security_protocol", "kafka_sasl_mechanism", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("webhook_url")
    @classmethod
    def _is_a_web_address(cls, value: SecretStr | None) -> SecretStr | None:
        if value and not re.fullmatch(r"https?://[^\s/]+\S*", value.get_secret_value()):
            raise ValueError("should be an http:// or https:// address")
        return value

    @field_validator("image_roots", mode="before")
    @classmethod
    def _separated_by_commas(cls, value: object) -> object:
        return [root.strip() for root in value.split(",")] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _credentials_are_used(self) -> Self:
        """A forgotten protocol must not leave the user believing that the connection is protected."""
        protocol, login = self.kafka_security_protocol, (self.kafka_username, self.kafka_password)
        if protocol.startswith("sasl") and not all(login):
            raise ValueError(f"kafka_security_protocol {protocol} needs kafka_username and kafka_password")
        if any(login) and not protocol.startswith("sasl"):
            raise ValueError(
                "kafka_username and kafka_password need kafka_security_protocol sasl_ssl or sasl_plaintext"
            )
        if (self.kafka_ca_file or self.kafka_cert_file) and not protocol.endswith("ssl"):
            raise ValueError("kafka_ca_file and kafka_cert_file need kafka_security_protocol ssl or sasl_ssl")
        if self.kafka_key_file and not self.kafka_cert_file:
            raise ValueError("kafka_key_file needs kafka_cert_file")
        return self

    @model_validator(mode="after")
    def _inputs_are_apart(self) -> Self:
        topics = list(self.topics.values())
        if any(topics.count(self.topics[role]) > 1 for role in ("frames", "reports")):
            raise ValueError("frames_topic and reports_topic must each differ from every other topic")
        if self.labels_topic in topics:
            raise ValueError("labels_topic is compacted, and must differ from every other topic")
        return self

    @property
    def topics(self) -> dict[str, str]:
        """The daemon's topics, by role."""
        chosen = {
            "frames": self.frames_topic,
            "reports": self.reports_topic,
            "verdicts": self.verdicts_topic,
            "alerts": self.alerts_topic,
            "dead-letters": self.dead_letters_topic,
        }
        return {role: name or f"{self.prefix}.{role}" for role, name in chosen.items()}

    @property
    def labels(self) -> str:
        return self.labels_topic or f"{self.prefix}.labels"

    @property
    def group(self) -> str:
        return f"{self.prefix}-monitor"

    @property
    def report_fields(self) -> tuple[str, str]:
        """The names of a JSON report's id and text."""
        return self.report_id_field or self.id_field, self.report_text_field or self.text_field

    def model_folder(self) -> Path:
        if self.model is None:
            raise WoodError("no model is set: pass --model with a folder that `wood-trainer fit` wrote")
        if not self.model.is_dir():
            raise WoodError(f"there is no model folder at {self.model}; make one with `wood-trainer fit`")
        return self.model


def load_settings(file: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings(**(_read_file(file) if file else {}) | EnvSettingsSource(Settings)() | given)
    except ValidationError as error:
        raise WoodError(f"bad setting: {list_problems(error)}") from None


def changed(settings: Settings, values: Mapping[str, Any]) -> Settings:
    try:
        return Settings(**{**dict(settings), **values})
    except ValidationError as error:
        raise WoodError(f"bad setting: {list_problems(error)}") from None


def unknown_variables() -> list[str]:
    """WOOD_* variables that set nothing. Not an error: Kubernetes adds some for each service called wood-*."""
    known = {f"{ENVIRONMENT_PREFIX}{name}".upper() for name in (*Settings.model_fields, "config")}
    return sorted(name for name in os.environ if name.startswith(ENVIRONMENT_PREFIX) and name.upper() not in known)


def _read_file(file: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(file.read_bytes()) or {}
    except OSError as error:
        raise WoodError(f"cannot read the settings file {file}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise WoodError(f"the settings file {file} is not YAML{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise WoodError(f"the settings file {file} is not UTF-8 text") from None
    if not isinstance(values, dict):
        raise WoodError(f"the settings file {file} should hold lines of `name: value`")
    for name in values:
        if name not in Settings.model_fields:
            raise WoodError(f"bad setting: {name}: no such setting, in {file}")
    return values
