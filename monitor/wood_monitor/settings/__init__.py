"""Settings, from flags, then WOOD_* variables, then a YAML file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from wood_monitor.errors import WoodError, list_problems
from wood_monitor.settings import groups

ENVIRONMENT_PREFIX = "WOOD_"
DEFAULT_BACKBONE = "google/siglip2-base-patch16-224"


class Settings(
    BaseSettings,
    groups.ModelSettings,
    groups.ServerSettings,
    groups.SecuritySettings,
    groups.InputSettings,
    groups.AlertSettings,
    groups.RetrainingSettings,
    groups.ObservationSettings,
):
    model_config = SettingsConfigDict(
        env_prefix=ENVIRONMENT_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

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
        """Checked on use, since a daemon whose own topic has this name by chance can run."""
        if (name := self.labels_topic or f"{self.prefix}.labels") in self.topics.values():
            raise WoodError(
                f"bad setting: labels_topic is compacted, but {name} has another use; name a different topic"
            )
        return name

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
    return _validated((_read_file(file) if file else {}) | EnvSettingsSource(Settings)() | given)


def changed(settings: Settings, values: Mapping[str, Any]) -> Settings:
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
