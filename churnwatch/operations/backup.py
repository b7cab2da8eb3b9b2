"""One file with all that `rebuild` needs, and the alerts that wait. It holds no key or password."""

import asyncio
import gzip
import hashlib
import io
import json
import os
import secrets
import shutil
import tarfile
import tempfile
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from churn_core.alerts.alert import alerts_among, source_of
from churn_core.errors import UserError
from churn_core.times import SECOND, format_date
from churn_io import kafka
from churn_io.customers.erasure import tombstones_in
from churn_io.disk import PARTIAL, locked, write_whole
from churn_io.opening import open_store
from churn_io.settings import (
    ANSWERS_FILE,
    MEANING_SETTINGS,
    RESTORE_FOLDER,
    SETUP_FOLDER,
    Settings,
    as_given,
    save_settings,
)
from churn_io.store.keys import by_shard, digest_of
from churn_io.tombstones import Tombstone
from stream_app.delivery import database
from trainer.history.archive import Archive
from trainer.history.archiver import archive_now
from trainer.history.checkpoint import Checkpoints
from trainer.history.parquet_store import ARCHIVE_FORMAT
from trainer.history.tombstones import Tombstones

_ABOUT = "backup.json"
_PARTS = ("archive", "models", "checkpoint.json", "pull")
_INSTALLATION = "installation.txt"
"""A random name, by which a restore knows the other folders of the same shop."""
_ANSWERS = f"{SETUP_FOLDER}/{ANSWERS_FILE}"
_UNPACKED = "unpacked"
_SOURCE = "source.txt"
"""While a restore unpacks, this file names its backup."""
_SEAL = slice(10, 74)
"""Where gzip's header has the file's name. A backup has the SHA-256 of all its other bytes there."""


def write_backup(settings: Settings, file: Path) -> str:
    folder = settings.data_dir
    archive = Archive(settings)
    store = open_store(settings)
    draft = file.with_name(f".{file.name}{PARTIAL}")
    draft.touch(0o600)
    with ExitStack() as stack:
        stack.callback(draft.unlink, missing_ok=True)
        output = stack.enter_context(draft.open("wb"))
        with gzip.GzipFile("0" * 64, "wb", 1, output) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
            # The cursors of `pull` and the queue are taken first, so that everything before them is archived next.
            _add(tar, folder, "pull")
            waiting = _add_queue(tar, settings) if (folder / database.FILE).exists() else []
            archive_now(archive, settings)
            archive.erase(tombstones_in(store))
            Checkpoints(folder).update(store)
            for lock in (
                archive.imports.lock,
                archive.folder / ".archiving",
                archive.folder / ".erasing",
                folder / ".mirror",
            ):
                stack.enter_context(locked(lock))
            if not (rows := archive.event_files.rows()):
                raise UserError(f"There is nothing to back up: the archive in {folder} is empty.")
            if not (folder / _INSTALLATION).exists():
                write_whole(folder / _INSTALLATION, secrets.token_hex(16).encode())
            for part in ("archive", "models", "checkpoint.json", _INSTALLATION, _ANSWERS):
                _add(tar, folder, part)
            kept = {name: value for name, value in as_given(settings).items() if name in MEANING_SETTINGS}
            about = {"format": ARCHIVE_FORMAT, "group": settings.group, "settings": kept, "sealed": True}
            content = json.dumps(about | {"folder": str(folder.resolve()), "waiting": waiting}).encode()
            entry = tarfile.TarInfo(_ABOUT)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
        output.flush()
        os.pwrite(output.fileno(), _seals(draft)[1], _SEAL.start)
        os.fsync(output.fileno())
        draft.replace(file)
    return f"Wrote {rows:,} events, with the models and the policy, to {file}. It holds customers' data, but no keys."


def _seals(file: Path) -> tuple[bytes, bytes]:
    """The seal that a backup has, and the one that it should have."""
    with file.open("rb") as content:
        header = content.read(_SEAL.stop)
        digest = hashlib.file_digest(content, lambda: hashlib.sha256(header[: _SEAL.start]))
    return header[_SEAL], digest.hexdigest().encode()


def _add_queue(tar: tarfile.TarFile, settings: Settings) -> list[str]:
    """Adds the queue's finished alerts. Gives the ids of those that wait, in the queue or still on the topic."""

    async def on_the_topic() -> set[str]:
        async with kafka.Topics.open(settings) as topics:
            batches = kafka.read_between(settings, {}, await topics.ends([settings.alerts_topic]))
            return {alert.id async for batch in batches for alert in alerts_among(batch.records)}

    with tempfile.TemporaryDirectory() as copy:
        waiting = database.copy_finished(settings.data_dir, Path(copy), asyncio.run(on_the_topic()))
        _add(tar, Path(copy), database.FILE)
    return sorted(waiting)


def _add(tar: tarfile.TarFile, folder: Path, part: str) -> None:
    """Locks and drafts are left out. So are the archive's offsets, which mean nothing on another Kafka."""

    def wanted(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if Path(entry.name).name.startswith(".") or entry.name == "archive/offsets.json" else entry

    if (folder / part).exists():
        tar.add(folder / part, part, filter=wanted)


def restore_backup(settings: Settings, file: Path) -> str:
    folder = settings.data_dir
    staging = folder / RESTORE_FOLDER
    if (staging / _UNPACKED).exists() and not (staging / _SOURCE).exists():
        return finish_restore(settings)
    if taken := [part for part in (*_PARTS, "redis") if (folder / part).exists()]:
        raise UserError(f"{folder} is not empty: it has {taken[0]}. Restore into a new folder, with --data-dir.")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    staging.mkdir(exist_ok=True)
    write_whole(staging / _SOURCE, bytes(file.resolve()))
    try:
        return finish_restore(settings)
    except UserError:
        shutil.rmtree(staging)
        raise


def finish_restore(settings: Settings) -> str:
    """Go on from wherever a restore stopped. Nothing is moved into place until all of it is unpacked and checked."""
    folder = settings.data_dir
    staging = folder / RESTORE_FOLDER
    unpacked = staging / _UNPACKED
    remark = ""
    if (source := staging / _SOURCE).exists():
        shutil.rmtree(unpacked, ignore_errors=True)
        remark = _unpack(settings, Path(os.fsdecode(source.read_bytes())), unpacked)
        source.unlink()
    for part in (*_PARTS, _INSTALLATION, _ANSWERS, database.FILE):
        # A queue that has survived knows more than the backup's.
        if (unpacked / part).exists() and not (part == database.FILE and (folder / part).exists()):
            (folder / part).parent.mkdir(exist_ok=True)
            (unpacked / part).rename(folder / part)
    shutil.rmtree(staging)
    next_step = "Now run `churnwatch up`, or on a cluster `churnwatch rebuild`, and give any keys again."
    return f"Restored {folder}.{remark} {next_step} Alerts will be held until `churnwatch resume`."


def _unpack(settings: Settings, file: Path, unpacked: Path) -> str:
    try:
        # gzip checks the content only at the stream's end, which `tarfile` never reaches.
        with gzip.open(file) as packed:
            packed.seek(0, io.SEEK_END)
        with tarfile.open(file, "r:gz") as tar:
            tar.extractall(unpacked, filter="data")
        about = json.loads((unpacked / _ABOUT).read_bytes())
        found, expected = _seals(file)
        if about.get("sealed") and found != expected:
            raise gzip.BadGzipFile("its checksum is wrong")
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, FileNotFoundError) as error:
        raise UserError(f"{file} is not a whole backup of churnwatch ({error}). Nothing was restored.") from None
    if about["format"] > ARCHIVE_FORMAT:
        raise UserError(f"{file} is from a newer churnwatch. Upgrade first.")
    archive = Archive(settings.model_copy(update={"data_dir": unpacked}))
    remark = _move_to_group(archive, about["group"], settings.group)
    for files in archive.stores:
        for topic in settings.topics:
            files.forget_origin(topic)
    for place in _surviving_folders(settings.data_dir.resolve(), unpacked, about.get("folder", settings.data_dir)):
        _carry_over_erasures(place, archive, settings.group)
    if waiting := about.get("waiting"):
        with archive.waiting_file.open("a") as ids:
            ids.writelines(f"{each}\n" for each in waiting)
    made_at = int((unpacked / "checkpoint.json").stat().st_mtime * SECOND)
    Checkpoints(unpacked).hold_for_restore(format_date(made_at))
    save_settings(settings.data_dir, about["settings"])
    # What was unpacked must be on the disk before the note of where it came from is removed.
    os.sync()
    return remark


def _surviving_folders(folder: Path, unpacked: Path, origin: str) -> set[Path]:
    """This folder, and any of the same shop that lies beside it or where the backup was made."""
    found = {folder}
    for place in (Path(origin), *folder.parent.glob("*")):
        with suppress(OSError):
            if (place / _INSTALLATION).read_bytes() == (unpacked / _INSTALLATION).read_bytes():
                found.add(place)
    return found


def _carry_over_erasures(place: Path, archive: Archive, group: str) -> None:
    """What is left of the old folder may well be damaged, and is then passed over."""
    with suppress(UserError):
        archive.erase(Tombstones(place / "archive" / "forgotten.json", group).entries)
    with suppress(UserError):
        if (place / database.FILE).exists() and (erased := database.erased_in(place)):
            # The queue does not know a customer's shard, so that is found from their id.
            ids = {each for table in archive.event_files.tables() for each in table["customer_id"].unique().to_pylist()}
            shards = {digest_of(group, each.encode()): shard for shard, some in by_shard(ids).items() for each in some}
            archive.erase(
                {each: Tombstone(shards[each], *erased[each], absent=True) for each in erased.keys() & shards}
            )


def _move_to_group(archive: Archive, old: str, new: str) -> str:
    """The group is part of every alert's id, and of the hashes by which forgotten customers are known."""
    if old == new:
        return ""
    if archive.tombstones().entries:
        raise UserError(f"This backup's forgotten customers are known only to the group {old}. Set GROUP to that.")
    alerts = [alert for alert in archive.alerts() if alert.source == source_of(old)]
    archive.add_alerts([replace(alert, source=source_of(new)) for alert in alerts])
    return f" The group was {old}, so the clear of an alert that is open now will name another `alert_id`."
