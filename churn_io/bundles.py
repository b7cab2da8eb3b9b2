"""A model bundle as a folder."""

from pathlib import Path

import msgspec

from churn_core.errors import UserError
from churn_core.model.bundle import CARD_FILE, WEIGHTS_FILE, Bundle, decode_card
from churn_io.disk import write_whole


def read_bundle(folder: Path) -> Bundle:
    try:
        return Bundle(decode_card((folder / CARD_FILE).read_bytes()), (folder / WEIGHTS_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(
            f"{folder} is not a model: it needs {CARD_FILE} and {WEIGHTS_FILE}. "
            "Make one with `churnwatch train FILE --out DIR`."
        ) from None


def write_bundle(bundle: Bundle, folder: Path) -> None:
    """Each file appears whole. The card goes last, and its version vouches for the weights."""
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(folder / WEIGHTS_FILE, bundle.weights)
    write_whole(folder / CARD_FILE, msgspec.json.format(msgspec.json.encode(bundle.card)) + b"\n")
