"""confluent-kafka's own serializers, for an object with an id, an image and a note inside `qa`."""

import base64
import json

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

FORMATS = ("avro", "protobuf", "json_schema")
AVRO = {
    "type": "record",
    "name": "Part",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "image", "type": "bytes"},
        {
            "name": "qa",
            "type": {"type": "record", "name": "Qa", "fields": [{"name": "the_note", "type": ["null", "string"]}]},
        },
    ],
}
PROTO_FILES = [
    'name: "qa.proto" package: "plant" message_type {name: "Qa" field {name: "the_note" number: 1 type: TYPE_STRING}}',
    """name: "part.proto" package: "plant" dependency: ["qa.proto", "google/protobuf/timestamp.proto"]
    message_type {name: "Unused"}
    message_type {name: "Part"
        field {name: "id" number: 1 type: TYPE_INT64}
        field {name: "image" number: 2 type: TYPE_BYTES}
        field {name: "qa" number: 3 type: TYPE_MESSAGE type_name: ".plant.Qa"}
        field {name: "at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"}}""",
]


def serialized(format_name, url, number, image=b"", note=None):
    client, context = SchemaRegistryClient({"url": url}), SerializationContext("parts", MessageField.VALUE)
    fields = {"id": number, "image": image, "qa": {"the_note": note}}
    if format_name == "avro":
        return AvroSerializer(client, json.dumps(AVRO))(fields, context)
    if format_name == "json_schema":
        schema = json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Part", "type": "object"})
        return JSONSerializer(schema, client)(fields | {"image": base64.b64encode(image).decode()}, context)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in PROTO_FILES:
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto(syntax="proto3")))
    part = message_factory.GetMessageClass(pool.FindMessageTypeByName("plant.Part"))
    return ProtobufSerializer(part, client)(part(**fields, at={"seconds": 5}), context)
