"""Which shop the settings name, whether its key works, and how far `pull` has got with it."""

import asyncio
import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec

from churn_core.errors import UserError
from churn_io.disk import write_whole
from churn_io.settings import Settings
from stream_app.pull import apis
from stream_app.pull.apis import Shop

CHECK_SECONDS = 30

APIS: dict[str, Any] = {
    module.name: importlib.import_module(f"{apis.__name__}.{module.name}").API
    for module in pkgutil.iter_modules(apis.__path__)
}
STEPS: dict[str, list[str]] = {name: api.steps for name, api in APIS.items()}
"""The steps to make a read-only key, for each vendor."""

Phase = Literal["idle", "fetching", "importing", "following", "failed"]


class PullProgress(msgspec.Struct, frozen=True):
    phase: Phase = "idle"
    sentence: str = "Nothing has been fetched yet."


def api_of(settings: Settings) -> Shop:
    chosen = [api for api in APIS.values() if getattr(settings, api.setting)]
    names = [api.setting.upper() for api in chosen or APIS.values()]
    if not chosen:
        raise UserError(f"No shop is connected. Set one of {', '.join(names)}, as docs/reference/pull.md describes.")
    if len(chosen) > 1:
        raise UserError(f"{' and '.join(names)} are both set. Keep one, or a sale that both have would count twice.")
    api: Shop = chosen[0](settings)
    return api


@contextmanager
def strange_answers_explained(api: Shop) -> Iterator[None]:
    """An answer that lacks a field, or has one of another type, is the shop's fault and not a reason to crash."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise UserError(f"{api.name} did not answer as {api.title} does ({type(error).__name__}).") from error


def check(settings: Settings) -> str:
    """Try the shop's key, and say what it reaches. This blocks, so call it from a thread that has no event loop."""
    api = api_of(settings)
    api.tries = 2

    async def attempt() -> str:
        async with api, asyncio.timeout(CHECK_SECONDS):
            return await api.check()

    try:
        with strange_answers_explained(api):
            return asyncio.run(attempt())
    except TimeoutError:
        raise UserError(f"{api.name} did not answer within {CHECK_SECONDS} seconds. Try again later.") from None


def progress_file(data_dir: Path) -> Path:
    return data_dir / "pull" / ".progress.json"


def progress(data_dir: Path) -> PullProgress:
    try:
        return msgspec.json.decode(progress_file(data_dir).read_bytes(), type=PullProgress)
    except (FileNotFoundError, msgspec.DecodeError):
        return PullProgress()


def save_progress(data_dir: Path, phase: Phase, sentence: str) -> None:
    if progress(data_dir) != (latest := PullProgress(phase, sentence)):
        progress_file(data_dir).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_whole(progress_file(data_dir), msgspec.json.encode(latest))
