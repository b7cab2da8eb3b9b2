"""Avro as JSON, by Confluent's client. Only the `avro` extra installs what this imports."""

import json
import time
import uuid
from contextlib import suppress
from typing import Any

import msgspec
from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroDeserializer
from fastavro.read import LOGICAL_READERS

from churn_core.errors import BadEvent
from churn_io.sources import RegistryUnavailable

TIMEOUT_SECONDS = 5
REMEMBER_REFUSALS_SECONDS = 60
MAX_DECIMAL_BYTES = 512
_read_decimal = LOGICAL_READERS["bytes-decimal"]

MAX_DEPTH = 64
MAX_TYPES = 20_000
VALUES_PER_BYTE = 4


def _short_decimal(data: bytes, writer_schema: Any, reader_schema: Any) -> Any:
    # The time to decode a decimal grows with the square of its length.
    if len(data) > MAX_DECIMAL_BYTES:
        raise BadEvent("bad_number", f"a decimal is longer than {MAX_DECIMAL_BYTES} bytes")
    return _read_decimal(data, writer_schema, reader_schema)


LOGICAL_READERS["bytes-decimal"] = LOGICAL_READERS["fixed-decimal"] = _short_decimal


class AvroReader:
    def __init__(self, url: str) -> None:
        try:
            self._registry = SchemaRegistryClient({"url": url, "timeout": TIMEOUT_SECONDS, "max.retries": 0})
        except ValueError:
            raise RegistryUnavailable("its address is not an HTTP URL") from None
        self._deserializer = AvroDeserializer(self._registry)
        self._usable: set[bytes] = set()
        self._refused: dict[bytes, str] = {}
        self._refused_since = time.monotonic()

    def as_json(self, prefix: bytes, value: bytes) -> bytes:
        """Decimals become text, times ISO 8601, and bytes base64."""
        if prefix not in self._usable:
            self._require_usable(prefix)
        try:
            return json.dumps(msgspec.to_builtins(self._deserializer(prefix + value)), ensure_ascii=False).encode()
        except BadEvent:
            raise
        except Exception as error:
            # The client's cache is small, and it may have had to ask for the schema again.
            self._require_usable(prefix)
            raise BadEvent("bad_json", f"not Avro of schema {_name(prefix)} ({type(error).__name__})") from None

    def _require_usable(self, prefix: bytes) -> None:
        if time.monotonic() - self._refused_since > REMEMBER_REFUSALS_SECONDS:
            self._refused = {}
            self._refused_since = time.monotonic()
        if why := self._refused.get(prefix) or self._why_unusable(prefix):
            self._refused[prefix] = why
            raise BadEvent("bad_json", f"schema {_name(prefix)} {why}")
        self._usable.add(prefix)

    def _why_unusable(self, prefix: bytes) -> str | None:
        registry = self._registry
        name = _name(prefix)
        try:
            schema = registry.get_schema(name) if isinstance(name, int) else registry.get_schema_by_guid(name)
            if schema.schema_type == "JSON":
                return "is a JSON Schema, and the value is not a JSON object"
            if schema.schema_type not in (None, "AVRO"):
                return f"is {schema.schema_type}, and only Avro and JSON are read"
            # Parsing also fetches the schemas that this one refers to.
            check_schema(self._deserializer._get_parsed_schema(schema))
        except SchemaRegistryError as error:
            if error.http_status_code in (400, 403, 404, 422) and self._answers():
                return f"is not given by the registry (HTTP {error.http_status_code})"
            raise RegistryUnavailable(f"HTTP {error.http_status_code}") from None
        except Exception as error:
            # The text of the client's error may hold the URL, and so the password.
            if type(error).__module__.startswith("httpx") or not self._answers():
                raise RegistryUnavailable(type(error).__name__) from None
            return f"cannot be used: {error!s:.200}"
        return None

    def _answers(self) -> bool:
        """Whether a registry is at the URL. A wrong URL gives 404 too, and must not turn every message into a dead
        letter."""
        with suppress(Exception):
            return "AVRO" in self._registry.get_schema_types()
        return False


def _name(prefix: bytes) -> int | str:
    return str(uuid.UUID(bytes=prefix[1:])) if prefix[0] else int.from_bytes(prefix[1:])


def check_schema(schema: Any) -> None:
    """Raises ValueError if a few bytes could stand for a vast value under this schema, as with an array of nulls.

    The schema must be one that fastavro has parsed.
    """
    named: dict[str, Any] = {}
    types = 0

    def surplus(schema: Any, depth: int) -> int:
        """The most values that this schema can make beyond VALUES_PER_BYTE for each byte that it reads."""
        nonlocal types
        types += 1
        if depth > MAX_DEPTH or types > MAX_TYPES:
            raise ValueError(f"it contains itself, is nested over {MAX_DEPTH} deep, or has over {MAX_TYPES:,} types")
        if isinstance(schema, list):
            return max((surplus(branch, depth + 1) for branch in schema), default=0) - VALUES_PER_BYTE
        if isinstance(schema, str):
            schema = named.get(schema, {"type": schema})
        kind = schema["type"]
        if kind in ("record", "error", "fixed", "enum"):
            named[schema["name"]] = schema
        if kind in ("record", "error"):
            return 1 + sum(surplus(field["type"], depth + 1) for field in schema["fields"])
        if kind in ("array", "map"):
            each = surplus(schema["items" if kind == "array" else "values"], depth + 1)
            # A map's key is one more value, and at least one more byte.
            if each + (kind == "map") * (1 - VALUES_PER_BYTE) > 0:
                raise ValueError(f"it has an array or a map that makes over {VALUES_PER_BYTE} values from a byte")
        takes_no_bytes = kind == "null" or (kind == "fixed" and schema["size"] <= 0)
        return 1 if takes_no_bytes else 1 - VALUES_PER_BYTE

    surplus(schema, 0)
