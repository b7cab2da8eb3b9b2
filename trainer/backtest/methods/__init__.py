"""The methods that `backtest` compares. Each is a function from a `Split` to risks."""

from functools import partial

from trainer.backtest.handmade import DAYS_LEFT, RECENCY
from trainer.backtest.methods import baselines, btyd, networks
from trainer.backtest.split import Method

OURS = "attention_rnn"
METHODS: dict[str, Method] = {
    OURS: networks.ours,
    "rnn": partial(networks.bare_recurrent, "tanh"),
    "lstm": partial(networks.bare_recurrent, "lstm"),
    "attention_bilstm_cnn": networks.attention_bilstm_cnn,
    "recency": partial(baselines.on_handmade_features, "logistic", columns=[RECENCY, DAYS_LEFT]),
    **{name: partial(baselines.on_handmade_features, name) for name in baselines.CLASSIFIERS},
    **{name: partial(btyd.risk, likelihood) for name, likelihood in btyd.LIKELIHOODS.items()},
    "cox": baselines.cox,
    "weibull": baselines.weibull,
    "own_gap": baselines.own_gap,
    "three_sigma": baselines.three_sigma,
    "cadence": baselines.cadence,
}
