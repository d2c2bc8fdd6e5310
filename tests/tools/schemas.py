"""The messages' JSON Schemas. `make docs` writes them into docs/schemas."""

import json
from pathlib import Path

from wood_monitor.messages import Alert, DeadLetter, Label, Rebaseline, Verdict, Withdrawal
from wood_monitor.stream.records import MAX_NAME_CHARACTERS, MAX_URI_CHARACTERS

FOLDER = Path(__file__).parents[2] / "docs/schemas"
DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
OUTPUTS = {
    "verdict": Verdict,
    "alert": Alert,
    "dead-letter": DeadLetter,
    "label": Label,
    "withdrawal": Withdrawal,
    "rebaseline": Rebaseline,
}
NAME = {"type": ["string", "number", "null"], "maxLength": MAX_NAME_CHARACTERS}
INPUTS = {
    "frame": {
        "title": "Frame",
        "description": "As JSON, with the default field names. A frame may also be an image file's bytes.",
        "type": "object",
        "properties": {
            "id": NAME,
            "source": NAME,
            "text": {"type": ["string", "number", "null"]},
            "image": {"type": "string", "minLength": 1, "contentEncoding": "base64"},
            "image_uri": {"type": "string", "minLength": 1, "maxLength": MAX_URI_CHARACTERS},
        },
        "anyOf": [{"required": ["image"]}, {"required": ["image_uri"]}],
    },
    "report": {
        "title": "Report",
        "description": "As JSON, with the default field names. A report may also be plain text.",
        "type": "object",
        "properties": {"id": NAME, "text": {"type": ["string", "number"]}},
        "required": ["text"],
    },
}


def output_schema(model):
    """Later releases may add reasons and causes, so those are open. Every release has sent the version and the type."""
    schema = model.model_json_schema()
    for name in ("reason", "reasons", "factors"):
        for part in (field := schema["properties"].get(name, {}), *field.get("anyOf", [])):
            part.pop("propertyNames", None)
            if "enum" in part:
                part["examples"] = part.pop("enum")
    if cause := schema.get("$defs", {}).get("Diagnosis", {}).get("properties", {}).get("cause"):
        cause |= {
            "type": "string",
            "examples": [name for part in cause.pop("anyOf") for name in part.get("enum") or [part["const"]]],
        }
    return schema | {"required": ["schema_version", "type", *schema["required"]]}


def all_schemas():
    schemas = INPUTS | {name: output_schema(model) for name, model in OUTPUTS.items()}
    return {name: DIALECT | schema for name, schema in schemas.items()}


if __name__ == "__main__":
    for name, schema in all_schemas().items():
        (FOLDER / f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n")
