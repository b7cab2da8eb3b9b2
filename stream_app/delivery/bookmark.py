"""What `deliver` commits to Kafka for a partition: enough to refill a queue that has been lost.

The committed offset is that of the oldest unfinished alert, which may wait for weeks under a daily budget. An offset
alone would make a refill send again every alert since then, and a webhook or a Slack channel may not drop repeats. So
the commit's metadata says which later alerts are finished, as docs/reference/delivery.md promises.
"""

import base64
import zlib
from collections.abc import Mapping, Sequence

import msgspec
from aiokafka.structs import OffsetAndMetadata

from stream_app.delivery.queue import Unfinished

FINISHED, UNTRIED, TRIED = range(3)
LONGEST_METADATA = 4096
"""Kafka's default `offset.metadata.max.bytes`."""


class Bookmark(msgspec.Struct, frozen=True, array_like=True):
    start: int
    end: int
    """The offset up to which the partition has been read."""
    states: dict[str, bytes] = {}
    """For each sink, one state for each offset from `start`. The states stop short of `end` if they would not fit."""

    @staticmethod
    def of(unfinished: Mapping[str, Sequence[Unfinished]], partition: int, end: int) -> "Bookmark":
        tried = {
            sink: {r.offset: r.tried for r in rows if r.partition == partition and r.offset is not None}
            for sink, rows in unfinished.items()
        }
        start = min([end, *(offset for offsets in tried.values() for offset in offsets)])
        states = {sink: bytearray(end - start) for sink in tried}
        for sink, offsets in tried.items():
            for offset in (offset for offset in offsets if offset < end):
                states[sink][offset - start] = TRIED if offsets[offset] else UNTRIED
        return Bookmark(start, end, {sink: bytes(each) for sink, each in states.items()})

    @staticmethod
    def decode(commit: OffsetAndMetadata) -> "Bookmark | None":
        """Gives None for a commit with no bookmark: one by version 0.1, or by someone who moved the group's offsets."""
        try:
            bookmark = msgspec.msgpack.decode(zlib.decompress(base64.b64decode(commit.metadata or "")), type=Bookmark)
        except (ValueError, zlib.error, msgspec.DecodeError):
            return None
        return bookmark if bookmark.start == commit.offset else None

    def encode(self) -> OffsetAndMetadata:
        kept = self.end - self.start
        while True:
            cut = Bookmark(self.start, self.end, {sink: states[:kept] for sink, states in self.states.items()})
            if len(text := base64.b64encode(zlib.compress(msgspec.msgpack.encode(cut)))) <= LONGEST_METADATA:
                return OffsetAndMetadata(self.start, text.decode())
            kept = kept * 3 // 4

    def state(self, sink: str, offset: int) -> int:
        if offset >= self.end:
            return UNTRIED
        # A destination that has just been added gets only new alerts.
        if offset < self.start or sink not in self.states:
            return FINISHED
        states = self.states[sink]
        return states[offset - self.start] if offset - self.start < len(states) else TRIED

    def unfinished(self, sink: str) -> set[int]:
        return {offset for offset, state in enumerate(self.states.get(sink, b""), self.start) if state != FINISHED}
