"""A model as it is stored: JSON and safetensors, so that loading one runs no code."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from churn_core.errors import UserError
from churn_core.model.card import BUNDLE_FORMAT, Card
from churn_core.times import format_iso
from churn_io.disk import write_whole

if TYPE_CHECKING:
    from churn_core.model.scoring import Model

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class _Stamp(msgspec.Struct):
    format: int


def decode_card(text: bytes) -> Card:
    try:
        written = msgspec.json.decode(text, type=_Stamp).format
        if written != BUNDLE_FORMAT:
            raise UserError(f"The model has format {written}, from a newer churnwatch. Upgrade to read it.")
        return msgspec.json.decode(text, type=Card)
    except msgspec.DecodeError as error:
        raise UserError(f"{CARD_FILE} is damaged: {error}") from None


@dataclass(frozen=True)
class Bundle:
    card: Card
    weights: bytes

    @staticmethod
    def read(folder: Path) -> "Bundle":
        try:
            return Bundle(decode_card((folder / CARD_FILE).read_bytes()), (folder / WEIGHTS_FILE).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(
                f"{folder} is not a model: it needs {CARD_FILE} and {WEIGHTS_FILE}. "
                "Make one with `churnwatch train FILE --out DIR`."
            ) from None

    def write(self, folder: Path) -> None:
        """Each file appears whole. The card goes last, and its version vouches for the weights."""
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / WEIGHTS_FILE, self.weights)
        write_whole(folder / CARD_FILE, msgspec.json.format(msgspec.json.encode(self.card)) + b"\n")

    def load(self, device: str = "cpu") -> "Model":
        # Commands that only move bundles about are spared the import of torch.
        import safetensors.torch

        from churn_core.model.devices import choose_device
        from churn_core.model.scoring import Model

        if not self.card.version.endswith(fingerprint(self.weights)):
            raise UserError(f"The weights of model {self.card.version} are damaged, or another model's.")
        model = Model(self.card, choose_device(device))
        weights = safetensors.torch.load(self.weights)
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise UserError(f"Model {self.card.version} has weights that are not finite. Train it again.")
        try:
            model.network.load_state_dict(weights)
        except RuntimeError:
            raise UserError(f"The weights of model {self.card.version} do not fit its {CARD_FILE}.") from None
        return model

    @staticmethod
    def of(model: "Model", made_at: int) -> "Bundle":
        import safetensors.torch

        weights = safetensors.torch.save({k: v.cpu().clone() for k, v in model.network.state_dict().items()})
        stamp = format_iso(made_at)[:16].replace("-", "").replace(":", "")
        return Bundle(msgspec.structs.replace(model.card, version=f"{stamp}-{fingerprint(weights)}"), weights)


def fingerprint(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()[:8]
