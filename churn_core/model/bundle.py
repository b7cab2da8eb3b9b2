"""A model as it is stored: JSON and safetensors, so that loading one runs no code."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import safetensors.numpy

from churn_core.errors import UserError
from churn_core.model.card import BUNDLE_FORMAT, Card
from churn_core.times import format_iso

if TYPE_CHECKING:
    from churn_core.model.scoring import Model

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class _Stamp(msgspec.Struct):
    format: int


def decode_card(text: bytes) -> Card:
    try:
        written = msgspec.json.decode(text, type=_Stamp).format
        if written > BUNDLE_FORMAT:
            raise UserError(f"The model has format {written}, from a newer churnwatch. Upgrade to read it.")
        return msgspec.json.decode(text, type=Card)
    except msgspec.DecodeError as error:
        raise UserError(f"{CARD_FILE} is damaged: {error}") from None


@dataclass(frozen=True)
class Bundle:
    card: Card
    weights: bytes

    def load(self, device: str = "cpu") -> "Model":
        # This import is here so that commands which only copy bundles start quickly.
        from churn_core.model.scoring import Model

        if not self.card.version.endswith(fingerprint(self.weights)):
            raise UserError(f"The weights of model {self.card.version} are damaged, or another model's.")
        weights = safetensors.numpy.load(self.weights)
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise UserError(f"Model {self.card.version} has weights that are not finite. Train it again.")
        try:
            return Model(self.card, weights, device)
        except (KeyError, ValueError):
            raise UserError(f"The weights of model {self.card.version} do not fit its {CARD_FILE}.") from None

    @staticmethod
    def of(model: "Model", made_at: int) -> "Bundle":
        weights = safetensors.numpy.save(model.weights)
        stamp = format_iso(made_at)[:16].replace("-", "").replace(":", "")
        return Bundle(msgspec.structs.replace(model.card, version=f"{stamp}-{fingerprint(weights)}"), weights)


def fingerprint(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()[:8]
