"""A model with random weights and random scales, so that no part of it is left at a neutral value."""

import torch

from churn_core.model.card import Card, Trait, Vocabulary
from churn_core.model.features import RunningFeatures
from churn_core.model.network import Network, Scale
from churn_core.model.scoring import Model
from trainer.fitting.descent import weights_of

VOCABULARY = Vocabulary(
    ["order", "page_view", "refund"], [Trait("plan", categories=["basic", "pro"]), Trait("age", knots=[20, 30, 60])]
)


def untrained(architecture, churn="inactivity"):
    """Gives the model, and its network in the training form."""
    torch.manual_seed(0)
    card = Card(churn=churn, horizon_days=16, architecture=architecture, vocabulary=VOCABULARY)
    network = Network(card, torch.from_numpy(RunningFeatures(card).rates)).eval()
    for scale in network.modules():
        if isinstance(scale, Scale):
            scale.mean.uniform_(0, 2)
            scale.gain.uniform_(0.5, 2)
    return Model(card, weights_of(network)), network
