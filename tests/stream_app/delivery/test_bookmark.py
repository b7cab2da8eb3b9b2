import random

from stream_app.delivery.bookmark import FINISHED, LONGEST_METADATA, Bookmark
from stream_app.delivery.queue import Unfinished


def test_a_backlog_too_long_for_kafkas_metadata_is_cut_short_and_loses_no_waiting_alert():
    waiting = set(random.Random(0).sample(range(1000, 200_000), 50_000))
    commit = Bookmark.of({"webhook": [Unfinished(0, offset, False) for offset in waiting]}, 0, 200_000).encode()
    assert (commit.offset, len(commit.metadata) <= LONGEST_METADATA) == (min(waiting), True)
    bookmark = Bookmark.decode(commit)
    refilled = {offset for offset in range(200_000) if bookmark.state("webhook", offset) != FINISHED}
    assert waiting < refilled
    assert not (refilled - waiting) & set(range(10_000))
