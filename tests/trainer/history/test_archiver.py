import contextlib
import resource
import shutil

import pytest
from confluent_kafka import KafkaException, TopicPartition

from churn_core.errors import UserError
from churn_core.progress import unwatched
from tests.harness.events import event, log_of
from tests.harness.installation import wait_for
from trainer.history.archive import Archive
from trainer.history.archiver import archive_now
from trainer.history.checkpoint import Checkpoints
from trainer.history.rebuilding import rebuild


def orders(prefix, count):
    return [event(f"{prefix}{n}", n / 10) for n in range(count)]


@pytest.fixture
def archive(site):
    """It holds the 20 orders that the topic does, in one file."""
    site.create_topics(interactions=1)
    site.send(orders("a", 20))
    archive_now(archive := Archive(site.settings), site.settings)
    return archive


def expire_all(site):
    everything = [TopicPartition(site.settings.orders_topic, number, -1) for number in range(2)]
    for result in site.broker.admin.delete_records(everything).values():
        result.result()


def test_a_topic_made_anew_is_archived_though_it_has_grown_past_the_old_offsets(site, archive):
    for result in site.broker.admin.delete_topics(list(site.settings.source_topics)).values():
        result.result()

    def made_again():
        with contextlib.suppress(KafkaException):
            site.create_topics(interactions=1)
            return True

    wait_for(made_again, "the topics")
    site.send(orders("b", 60), producer=site.new_producer())
    for _ in range(2):
        archive_now(archive, site.settings)
    assert len(archive.events()) == len(archive.events().customers) == 80
    assert [f"{site.settings.orders_topic} was found made anew" in line for line in archive.gaps.lines()] == [True]


def test_retention_that_passes_the_archive_is_logged_once_with_every_partition(site, archive, caplog):
    site.send(orders("b", 20))
    expire_all(site)
    for _ in range(2):
        archive_now(archive, site.settings)
    (line,) = [message for message in caplog.messages if "left Kafka unarchived" in message]
    assert all(f"{site.settings.orders_topic}[{number}]" in line for number in range(2))


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 8] ^= 1
    file.write_bytes(content)


def manifest_of(file):
    return file.parent.with_suffix(".manifest.json")


FAULTS = {
    "a file removed": lambda file: file.unlink(),
    "a file cut short": lambda file: file.write_bytes(file.read_bytes()[:100]),
    "a bit flipped": flip_a_bit,
    "the folder removed": lambda file: shutil.rmtree(file.parent),
    "a file and the manifest removed": lambda file: (file.unlink(), manifest_of(file).unlink()),
    "the manifest damaged": lambda file: manifest_of(file).write_text("{"),
    "the offsets damaged": lambda file: (file.parents[1] / "offsets.json").write_bytes(b"\xff"),
}


def test_each_loss_is_refilled_from_kafka_with_no_event_twice(site, archive):
    for number, (name, fault) in enumerate(FAULTS.items(), 1):
        fault(max(archive.folder.glob("events/*.parquet"), key=lambda file: file.stat().st_size))
        site.send(orders(name, 2))
        archive_now(archive, site.settings)
        events = archive.events()
        assert (len(events), len(events.customers), archive.gaps.lines()) == (20 + 2 * number, len(events), []), name


def test_a_lost_file_that_repeated_other_rows_leaves_no_gap_while_kafka_has_all_of_it(site, archive):
    (first,) = archive.folder.glob("events/*.parquet")
    site.send(orders("a", 25))
    archive_now(archive, site.settings)
    (second,) = set(archive.folder.glob("events/*.parquet")) - {first}
    second.unlink()
    archive_now(archive, site.settings)
    assert (len(archive.events()), archive.gaps.lines()) == (25, [])


def test_rebuild_says_what_kafka_could_not_give_back_until_the_file_is_restored(site, archive):
    (file,) = archive.folder.glob("events/*.parquet")
    expire_all(site)
    site.send(orders("b", 30))
    backup = shutil.move(file, site.folder)
    for _ in range(2):
        said = rebuild(site.settings, unwatched)
        assert f"{file.name} was missing or damaged. It held 20 events dated 2024-01-01T00:00:00Z to" in said
    assert site.store.customers.census(0).customers == 30
    shutil.move(backup, file)
    assert rebuild(site.settings, unwatched) is None
    assert site.store.customers.census(0).customers == 50


@pytest.mark.parametrize("content", [b"", b"\xff", b'{"control": {"clock": []}}'])
def test_a_damaged_checkpoint_is_named_and_is_written_again_while_redis_is_whole(site, content):
    site.settings.data_dir.mkdir()
    (file := site.settings.data_dir / "checkpoint.json").write_bytes(content)
    checkpoints = Checkpoints(site.settings.data_dir)
    with pytest.raises(UserError, match=f"{file} is damaged"):
        checkpoints.update(site.store)
    site.store.control.create()
    checkpoints.update(site.store)
    assert checkpoints.read().control == site.store.control.read()


def test_a_damaged_list_of_tombstones_is_named(settings):
    (archive := Archive(settings)).folder.mkdir(parents=True)
    (archive.folder / "forgotten.json").write_text('{"a')
    with pytest.raises(UserError, match=r"forgotten\.json is damaged"):
        archive.add(log_of(orders("a", 1)))


def test_a_write_that_finds_no_space_names_its_path_and_leaves_nothing(settings):
    archive, log, limits = Archive(settings), log_of(orders("a", 20)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(UserError, match=f"Cannot write {archive.folder}/events/.*parquet: File too large"):
            archive.add(log)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (archive.folder / "events").iterdir()] == [".lock"]
