"""Settings, from flags, then WOOD_* variables, then a YAML file."""

import os
import re
import socket
from collections.abc import Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import yaml
from pydantic import AnyHttpUrl, PrivateAttr, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from wood_monitor.errors import WoodError, list_problems, safe_name
from wood_monitor.settings import capture, files, groups, pictures
from wood_monitor.settings.cameras import Period

ENVIRONMENT_PREFIX = "WOOD_"
DEFAULT_BACKBONE = "google/siglip2-base-patch16-224"
OUTPUT_ROLES = ("verdicts", "alerts", "dead-letters")
SCHEDULED_SETTINGS = (
    *(name for name in groups.CameraSettings.model_fields if name not in ("fixed_view", "skip_unchanged")),
    "alert_slack",
    "alert_limit",
    "frozen_after_frames",
    "silent_after_s",
)
SOURCE_SETTINGS = (
    "notes",
    "ignore_patterns",
    "fixed_view",
    "skip_unchanged",
    *SCHEDULED_SETTINGS,
    *pictures.PictureSettings.model_fields,
    "false_alarm_rate",
    "schedule",
    "time_zone",
)


class Settings(
    BaseSettings,
    groups.ModelSettings,
    groups.ServerSettings,
    groups.SecuritySettings,
    groups.InputSettings,
    pictures.PictureSettings,
    capture.CaptureSettings,
    files.FileSettings,
    groups.NoteSettings,
    groups.CameraSettings,
    groups.AlertSettings,
    groups.SourceSettings,
    groups.RetrainingSettings,
    groups.SiteSettings,
    groups.ObservationSettings,
):
    """All the groups of settings in one frozen, validated object. `of` gives the settings of one source."""

    model_config = SettingsConfigDict(
        env_prefix=ENVIRONMENT_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    _variants: dict[tuple[str, ...], "Settings"] = PrivateAttr(default_factory=dict)

    @field_validator(
        "log_level",
        "kafka_security_protocol",
        "kafka_sasl_mechanism",
        "frames_format",
        "reports_format",
        "date_order",
        "bare_times",
        mode="before",
    )
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("http_token", "webhook_token", "alertmanager_token", mode="before")
    @classmethod
    def _without_a_newline(cls, value: object) -> object:
        """A secret that was made with `echo` ends in one, which no header can carry."""
        return value.strip() if isinstance(value, str) else value

    @field_validator("http_token")
    @classmethod
    def _is_hard_to_guess(cls, value: SecretStr | None) -> SecretStr | None:
        if value is not None and len(value) < 16:
            raise ValueError("needs at least 16 characters; `openssl rand -hex 16` makes a good one")
        return value

    @field_validator("webhook_url", "kafka_oauth_token_url", "schema_registry_url")
    @classmethod
    def _is_a_web_address(cls, value: SecretStr | None) -> SecretStr | None:
        if value and not re.fullmatch(r"https?://[^\s/]+\S*", value.get_secret_value()):
            raise ValueError("should be an http:// or https:// address")
        return value

    @field_validator("alertmanager_url")
    @classmethod
    def _are_web_addresses(cls, urls: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        for url in urls:
            try:
                AnyHttpUrl(url.get_secret_value())
                urlsplit(url.get_secret_value())  # It is the stricter about brackets.
            except ValueError:
                raise ValueError("should be an http:// or https:// address, or several with commas") from None
        return urls

    @field_validator("image_roots", "view_ignore", "alertmanager_url", mode="before")
    @classmethod
    def _separated_by_commas(cls, value: object) -> object:
        return [root.strip() for root in value.split(",")] if isinstance(value, str) else value

    @field_validator("notify", mode="before")
    @classmethod
    def _separated_before_each_scheme(cls, value: object) -> object:
        """Such a URL may itself hold commas."""
        return re.split(r"[\s,]+(?=\w+://)", value.strip()) if isinstance(value, str) else value

    @field_validator("console_url")
    @classmethod
    def _is_a_page(cls, value: str | None) -> str | None:
        if value and not re.fullmatch(r"https?://[^\s/@]+[^\s?#]*", value):
            raise ValueError("should be an http:// or https:// address, with no password")
        return value

    @field_validator("kafka_oauth_extensions", mode="before")
    @classmethod
    def _pairs_with_commas(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        return {name.strip(): text.strip() for name, _, text in (pair.partition("=") for pair in value.split(","))}

    @field_validator("view_ignore")
    @classmethod
    def _can_be_ignored(cls, causes: tuple[str, ...]) -> tuple[str, ...]:
        if "other_view" in causes:
            raise ValueError("other_view is told apart only as an incident fires; ignore `moved`, which includes it")
        return causes

    @field_validator("ignore_patterns", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("sources")
    @classmethod
    def _check_each_source(cls, sources: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {pattern: cls._checked(values, SOURCE_SETTINGS, pattern) for pattern, values in sources.items()}

    @field_validator("schedule")
    @classmethod
    def _check_each_period(cls, periods: tuple[Period, ...]) -> tuple[Period, ...]:
        return tuple(
            each.model_copy(update=cls._checked(each.model_extra or {}, SCHEDULED_SETTINGS, each.hours))
            for each in periods
        )

    @classmethod
    def _checked(cls, values: dict[str, Any], allowed: tuple[str, ...], place: str) -> dict[str, Any]:
        if unknown := [name for name in values if name not in allowed]:
            raise ValueError(f"{place}: {unknown[0]}: should be one of {', '.join(allowed)}")
        try:
            return {name: value for name, value in cls(**values, sources={}, _env_prefix="\0") if name in values}
        except ValidationError as error:
            raise ValueError(f"{place}: {list_problems(error)}") from None

    @model_validator(mode="after")
    def _credentials_are_used(self) -> Self:
        """A forgotten protocol must not leave the user believing that the connection is protected."""
        protocol, login = self.kafka_security_protocol, (self.kafka_username, self.kafka_password)
        if (mechanism := self.kafka_sasl_mechanism) in ("oauthbearer", "aws_msk_iam"):
            protocols = ("sasl_ssl", "sasl_plaintext") if mechanism == "oauthbearer" else ("sasl_ssl",)
            if protocol not in protocols:
                raise ValueError(f"{mechanism} needs kafka_security_protocol {' or '.join(protocols)}")
            if any(login):
                raise ValueError(f"{mechanism} takes no kafka_username or kafka_password")
        elif protocol.startswith("sasl") and not all(login):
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
    def _tokens_have_one_source(self) -> Self:
        given = [name for name, value in self if name.startswith("kafka_oauth_") and value]
        client = (self.kafka_oauth_token_url, self.kafka_oauth_client_id, self.kafka_oauth_client_secret)
        if self.kafka_sasl_mechanism != "oauthbearer":
            if given:
                raise ValueError(f"{given[0]} needs kafka_sasl_mechanism oauthbearer")
        elif self.kafka_oauth_token_file:
            if unused := [name for name in given if name not in ("kafka_oauth_token_file", "kafka_oauth_extensions")]:
                raise ValueError(f"{unused[0]} has no use with kafka_oauth_token_file")
        elif not all(client):
            raise ValueError(
                "oauthbearer needs kafka_oauth_token_url, kafka_oauth_client_id and kafka_oauth_client_secret, "
                "or else kafka_oauth_token_file"
            )
        return self

    @model_validator(mode="after")
    def _inputs_are_apart(self) -> Self:
        topics = list(self.topics.values())
        if shared := [role for role in self.topics if role not in OUTPUT_ROLES and topics.count(self.topics[role]) > 1]:
            raise ValueError(f"the {shared[0]} topic, {self.topics[shared[0]]}, must differ from every other topic")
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
            "observations": None,
            "state": None,
        }
        return {role: name or f"{self.prefix}.{role}" for role, name in chosen.items()}

    @property
    def labels(self) -> str:
        """The labels topic's name. Raises WoodError if another topic has it too.

        It is checked on use, since a daemon whose own topic has this name by chance can run.
        """
        if (name := self.labels_topic or f"{self.prefix}.labels") in self.topics.values():
            raise WoodError(
                f"bad setting: labels_topic is compacted, but {name} has another use; name a different topic"
            )
        return name

    @property
    def labelled_pairs(self) -> str:
        """The name of the topic that keeps a copy of each labelled pair."""
        return f"{self.labels}.pairs"

    @property
    def console(self) -> str | None:
        """The console's address, with no slash at its end."""
        host = socket.gethostname() if self.http_host in ("0.0.0.0", "::") else self.http_host
        own = f"http://{f'[{host}]' if ':' in host else host}:{self.http_port}" if self.http_port else None
        return self.console_url.rstrip("/") if self.console_url else own

    @property
    def patience_s(self) -> float:
        """How long a stall or another failure lasts before it is announced."""
        return self.stall_timeout_s / 10

    @property
    def group(self) -> str:
        """The name of the Kafka consumer group."""
        return f"{self.prefix}-monitor"

    @model_validator(mode="after")
    def _schemas_can_be_fetched(self) -> Self:
        if {self.frames_format, self.reports_format} & {"avro", "protobuf"} and not self.schema_registry_url:
            raise ValueError("the formats avro and protobuf need schema_registry_url")
        if self.schema_registry_login and ":" not in self.schema_registry_login.get_secret_value():
            raise ValueError("schema_registry_login should be USER:PASSWORD")
        return self

    @property
    def report_fields(self) -> tuple[str, str]:
        """The names of a JSON report's id and text."""
        return self.report_id_field or self.id_field, self.report_text_field or self.text_field

    def patterns_for(self, source: str) -> tuple[str, ...]:
        """The entries of `sources` that apply: the globs in the file's order, and then the source's own name."""
        globs = (pattern for pattern in self.sources if pattern != source and fnmatchcase(source, pattern))
        return (*globs, *([source] if source in self.sources else []))

    def of(self, source: str) -> "Settings":
        """The settings for one source. Of two entries that set the same thing, the later wins."""
        if not self.sources or not (patterns := self.patterns_for(source)):
            return self
        if patterns not in self._variants:
            values = {name: value for pattern in patterns for name, value in self.sources[pattern].items()}
            self._variants[patterns] = self.model_copy(update=values)
        return self._variants[patterns]

    def at(self, time: datetime) -> "Settings":
        """A source's settings at that moment, by its `schedule`. Of two periods that set one thing, the later wins."""
        now = (each for each in self.schedule if each.includes(time.astimezone(self.time_zone)))
        values = {name: value for each in now for name, value in (each.model_extra or {}).items()}
        return self.model_copy(update=values) if values else self

    def every(self, name: str) -> set[Any]:
        """The values that a setting has for any source."""
        return {getattr(self, name), *(values[name] for values in self.sources.values() if name in values)}

    def model_folder(self) -> Path:
        """Return the `model` setting, or raise WoodError if it is unset or is not a folder."""
        if self.model is None:
            raise WoodError("no model is set: pass --model with a folder that `wood-trainer fit` wrote")
        if not self.model.is_dir():
            raise WoodError(f"there is no model folder at {self.model}; make one with `wood-trainer fit`")
        return self.model


def load_settings(file: Path | None = None, **flags: Any) -> Settings:
    """Merge the YAML file, WOOD_* variables and flags, of which the later win. Flags that are None are ignored."""
    given = {name: value for name, value in flags.items() if value is not None}
    return _validated((_read_file(file) if file else {}) | EnvSettingsSource(Settings)() | given)


def changed(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Return a copy of the settings with these values replaced, or raise WoodError if it is not valid."""
    return _validated({**dict(settings), **values})


def _validated(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        raise WoodError(f"bad setting: {list_problems(error)}") from None


def unknown_variables() -> list[str]:
    """WOOD_* variables that set nothing. Not an error: Kubernetes adds some for each service called wood-*."""
    known = {f"{ENVIRONMENT_PREFIX}{name}".upper() for name in (*Settings.model_fields, "config")}
    return sorted(name for name in os.environ if name.startswith(ENVIRONMENT_PREFIX) and name.upper() not in known)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Names stay as they were typed, so that a source called 007 or `no` is not read as 7 or false."""
        self.flatten_mapping(node)
        for name, _ in node.value:
            name.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


def _read_file(file: Path) -> dict[str, Any]:
    try:
        values = yaml.load(file.read_bytes(), _Loader) or {}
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
            raise WoodError(f"bad setting: {safe_name(name)}: no such setting, in {file}")
    return values
