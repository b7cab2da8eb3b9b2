"""The values at some paths in a JSON object. As with our own form, what lies elsewhere is skipped unread."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import msgspec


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
