"""Our own messages, marked so that a reader of the topics does not put them through the mapping a second time."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import msgspec

from churn_core.errors import BadEvent, LeftOut
from churn_core.events.message import Message, decode, decode_any, decode_with
from churn_core.events.vocabulary import meaning_of
from churn_io.settings import Settings
from churn_io.sources.tables.records import RecordReader
from churn_io.sources.vendors import Document, VendorFormat, vendors
from churn_io.sources.words import Words

MARK = b'{"mapped":true,'
"""It is in the value, and not a header, so that a dead letter that is sent again still has it."""


class Paths:
    def __init__(self, paths: Mapping[str, list[str]]) -> None:
        self._ending_here = [field for field, path in paths.items() if not path]
        self._under = {
            key: Paths({field: path[1:] for field, path in paths.items() if path[:1] == [key]})
            for key in {path[0] for path in paths.values() if path}
        }
        members: Any = TypedDict("members", dict.fromkeys(self._under, msgspec.Raw), total=False)  # type: ignore[misc]
        self._decode_object: Callable[[bytes], Any] = msgspec.json.Decoder(members).decode
        self._places = {key: int(key) for key in self._under if key.isdecimal()}

    def read(self, document: bytes) -> dict[str, Any]:
        """By field. One with nothing at its path is left out."""
        found: dict[str, Any] = {}
        for key, value in self._decode_object(document).items():
            self._under[key]._collect(value, found)
        return found

    def _collect(self, value: msgspec.Raw, found: dict[str, Any]) -> None:
        for field in self._ending_here:
            found[field] = msgspec.json.decode(value)
        opening = memoryview(value)[0] if self._under else None
        if opening == ord("{"):
            found |= self.read(value)
        elif opening == ord("[") and self._places:
            items = msgspec.json.decode(value, type=list[msgspec.Raw])
            for key, place in self._places.items():
                if place < len(items):
                    self._under[key]._collect(items[place], found)


class JsonReader:
    def __init__(self, settings: Settings) -> None:
        self._settings, mapping = settings, settings.mapping
        paths = {field: mapping.get(field, field).split(".") for field in Message.__struct_fields__}
        self._paths = Paths(paths) if paths.keys() & mapping.keys() else None
        self._renames = any(":" in key for key in mapping)
        self._words, self._records = Words(mapping, {}), RecordReader(settings)

    def read(self, payload: bytes | None) -> list[Message]:
        """Raises LeftOut for a sound message that is not something a known customer did."""
        if self._paths:
            fields = decode_with(payload, self._paths.read)
            if fields.get("customer_id") is not None:
                # With no time at its path, it may be a table's row, of which the mapping names some columns.
                if "timestamp" not in fields and self._records.is_row(document := decode_any(payload)):
                    return self._records.read(document)
                return [self.renamed(_checked(fields))]
        message = decode(payload)
        if message.customer_id is None or message.timestamp is None:
            document = decode_any(payload)
            for vendor in (vendor for vendor in vendors().values() if vendor.sent(document)):
                return self.read_as(vendor, document)
            if self._records.is_row(document):
                return self._records.read(document)
        return [self.renamed(message)]

    def is_row(self, document: Document) -> bool:
        """Whether `read` would take it as the row of a table."""
        fields = self._paths.read(msgspec.json.encode(document)) if self._paths else {}
        mapped = fields.get("customer_id") is not None and "timestamp" in fields
        theirs = any(vendor.sent(document) for vendor in vendors().values())
        return not (mapped or theirs) and self._records.is_row(document)

    def read_as(self, vendor: VendorFormat, document: Document) -> list[Message]:
        if vendor.change:
            return self._records.read_change(vendor.change(document))
        return [self._with_our_status(_checked(fields)) for fields in vendor.read(document, self._settings)]

    def renamed(self, message: Message) -> Message:
        """With our words for the type and the status, where the mapping gives them."""
        if (
            self._renames
            and (ours := self._settings.mapping.get(f"type:{message.type}")) is not None
            and message.type is not None
        ):
            if not ours:
                raise LeftOut("rows of a type that the mapping drops")
            message.type = ours
        if self._renames and isinstance(message.status, str) and meaning_of(message.status) == "paid":
            # The column reader takes these too, and it matches exactly.
            message.status = self._settings.mapping.get(f"status:{message.status}", message.status)
            return message
        return self._with_our_status(message)

    def _with_our_status(self, message: Message) -> Message:
        if self._renames and isinstance(message.status, str):
            message.status = self._words.status(message.status)
        return message


def _checked(fields: dict[str, Any]) -> Message:
    try:
        return msgspec.convert(fields, Message)
    except msgspec.ValidationError as error:
        raise BadEvent("bad_field", str(error)) from None


def encode_mapped(message: Message) -> bytes:
    """The message must have at least one field."""
    return MARK + msgspec.json.encode(message)[1:]


def decode_mapped(payload: bytes, dialects: JsonReader) -> Message:
    message = decode(payload)
    # A status that nobody knew when the message was written may have been settled since.
    if isinstance(message.status, str) and not meaning_of(message.status):
        message.status = dialects.renamed(Message(status=message.status)).status
    return message
