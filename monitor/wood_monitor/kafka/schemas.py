"""Reads Avro, Protobuf and JSON Schema values, with their schemas from a Confluent-compatible registry."""

import base64
import io
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from typing import IO, Any

import fastavro
from cachetools import TTLCache
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.common.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from wood_monitor.errors import UnreadableError
from wood_monitor.kafka.interface import SchemaRegistryDownError
from wood_monitor.settings import Settings
from wood_monitor.stream.records import Record
from wood_monitor.stream.values import parsed_json

SCHEMA_TYPES = {"avro": "AVRO", "protobuf": "PROTOBUF", "json_schema": "JSON"}
ID_HEADER = "__value_schema_id"
NO_SUCH_SUBJECT_VERSION_OR_SCHEMA = (40401, 40402, 40403)
TIMEOUT_S, REMEMBERED_SCHEMAS, REMEMBERED_MISS_S = 3, 1000, 5

Reader = Callable[[IO[bytes], list[int]], Any]


class SchemaDecoder:
    """Gives the records of one topic their `content`, or a `problem`. A registry that fails is no record's fault."""

    def __init__(self, settings: Settings, role: str, format_name: str) -> None:
        self._settings, self._role, self._format = settings, role, format_name
        self._reader_for = lru_cache(REMEMBERED_SCHEMAS)(self._new_reader)
        self._misses: TTLCache[object, UnreadableError] = TTLCache(REMEMBERED_SCHEMAS, REMEMBERED_MISS_S)

    def __call__(self, record: Record) -> Record:
        """It raises SchemaRegistryDownError if it needs a schema that it cannot get now."""
        if record.problem or not record.value:
            return record
        try:
            return replace(
                record, value=None if (found := self._decode(record)) is None else record.value, content=found
            )
        except UnreadableError as error:
            return replace(record, problem=error.bare())

    def _decode(self, record: Record) -> Any:
        payload, named = io.BytesIO(record.value or b""), SchemaId(SCHEMA_TYPES[self._format])
        try:
            named.from_bytes(io.BytesIO(header) if (header := record.headers.get(ID_HEADER)) else payload)
        except Exception:  # The library has no one error for it.
            raise self._misfit("has no schema registry's prefix") from None
        if self._format == "json_schema":  # Its schema is not needed to read it.
            return parsed_json(payload.read())
        schema_id = str(named.guid) if named.guid else named.id
        read = self._misses.get(schema_id) or self._reader_for(schema_id)
        if isinstance(read, UnreadableError):
            raise read.bare()
        try:
            return read(payload, named.message_indexes or [0])
        except Exception:
            raise self._misfit("does not fit its schema") from None

    def _misfit(self, what: str) -> UnreadableError:
        return UnreadableError("wrong_format", f"{self._role}_format is {self._format}, but the value {what}")

    def _new_reader(self, schema_id: Any) -> Reader | UnreadableError:
        form = "serialized" if self._format == "protobuf" else None
        is_guid = isinstance(schema_id, str)
        try:
            with self._connect() as registry:
                schema = (
                    registry.get_schema_by_guid(schema_id, form) if is_guid else self._by_id(registry, schema_id, form)
                )
                schemas = {**_references(registry, schema, form), "": schema}
        except Exception as error:
            # Any other 404 suggests a wrong URL, except that older registries have no route for a GUID.
            if isinstance(error, SchemaRegistryError) and (
                error.error_code in NO_SUCH_SUBJECT_VERSION_OR_SCHEMA or (is_guid and error.http_status_code == 404)
            ):
                # Raised, so that it is not remembered for long: the id may be registered later.
                self._misses[schema_id] = miss = UnreadableError(
                    "unknown_schema", f"the registry has no schema {schema_id}"
                )
                raise miss.bare() from None
            cause = getattr(error, "http_status_code", type(error).__name__)  # Its text may hold the URL.
            raise SchemaRegistryDownError(f"the schema registry does not give schema {schema_id} ({cause})") from None
        if (kind := schema.schema_type or "AVRO") != SCHEMA_TYPES[self._format]:
            return self._misfit(f"has a schema of type {kind}")
        if form and re.search(r"[;{]", schema.schema_str or ""):
            raise SchemaRegistryDownError("the schema registry gives Protobuf as text, and not as a descriptor")
        try:
            return _avro_reader(schemas, self._fields_in_use()) if self._format == "avro" else _protobuf_reader(schemas)
        except Exception as error:
            return UnreadableError("unknown_schema", f"schema {schema_id} cannot be used ({type(error).__name__})")

    def _by_id(self, registry: SchemaRegistryClient, schema_id: int, form: str | None) -> Schema:
        """The subject selects the schema's context. A producer may name its subjects in another way, though."""
        with suppress(SchemaRegistryError):
            return registry.get_schema(schema_id, f"{self._settings.topics[self._role]}-value", form)
        return registry.get_schema(schema_id, fmt=form)

    def _fields_in_use(self) -> set[str]:
        settings = self._settings
        paths = settings.id_field, settings.source_field, settings.text_field, *settings.report_fields
        return {re.split(r"[.:]", path)[-1] for path in (*paths, settings.frame_key, settings.report_key)}

    def _connect(self) -> SchemaRegistryClient:
        settings = self._settings
        assert settings.schema_registry_url
        options = {"url": settings.schema_registry_url.get_secret_value(), "timeout": TIMEOUT_S, "max.retries": 0}
        if login := settings.schema_registry_login:
            options["basic.auth.user.info"] = login.get_secret_value()
        if settings.schema_registry_ca_file:
            options["ssl.ca.location"] = str(settings.schema_registry_ca_file)
        return SchemaRegistryClient(options)


def _references(registry: SchemaRegistryClient, schema: Schema, form: str | None) -> dict[str, Schema]:
    """The schemas that this one needs, by name, each after those that it needs in turn."""
    found: dict[str, Schema] = {}
    for reference in schema.references or ():
        needed = registry.get_version(reference.subject or "", reference.version or "latest", True, form).schema
        found |= _references(registry, needed, form) | {reference.name or "": needed}
    return found


def _avro_reader(schemas: dict[str, Schema], fields_in_use: set[str]) -> Reader:
    def plain(part: Any, is_used: bool = False) -> Any:
        """A registry checks no default, and fastavro would fail at an odd value of a type that nobody reads."""
        if not isinstance(part, dict):
            return [plain(each, is_used) for each in part] if isinstance(part, list) else part
        # A field that is read may refer to a `fixed` type by its name.
        is_used = is_used or str(part.get("name")) in fields_in_use or part.get("type") == "fixed"
        return {
            key: plain(part[key], is_used) for key in part if key != "default" and (is_used or key != "logicalType")
        }

    named: dict[str, Any] = {}
    parsed = [fastavro.parse_schema(plain(json.loads(each.schema_str or "")), named) for each in schemas.values()]
    return lambda payload, _: fastavro.schemaless_reader(payload, parsed[-1], None)


def _protobuf_reader(schemas: dict[str, Schema]) -> Reader:
    pool = descriptor_pool.DescriptorPool()
    for name, schema in schemas.items():
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(schema.schema_str or ""))
        file.name = name or "record.proto"
        _add_standard_types(pool, [each for each in file.dependency if each not in schemas])
        pool.Add(file)

    def read(payload: IO[bytes], indexes: list[int]) -> Any:
        names, messages = [file.package], file.message_type
        for index in indexes:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(filter(None, names))))
        return json_format.MessageToDict(
            kind.FromString(payload.read()), preserving_proto_field_name=True, descriptor_pool=pool
        )

    return read


def _add_standard_types(pool: descriptor_pool.DescriptorPool, names: list[str]) -> None:
    """A registry does not hold those that come with Protobuf or with Confluent's serializers."""
    for name in names:
        package = "confluent_kafka.schema_registry." if name.startswith("confluent/") else ""
        if not re.fullmatch(r"(google/(protobuf|type)|confluent(/types?)?)/\w+\.proto", name):
            raise LookupError(name)
        file = import_module(package + name.removesuffix(".proto").replace("/", ".") + "_pb2").DESCRIPTOR
        _add_standard_types(pool, [each.name for each in file.dependencies])
        pool.AddSerializedFile(file.serialized_pb)
