"""The methods that `backtest` compares, ours aside. Each is a function from an `Exam` to risks."""

from functools import partial

from trainer.backtest.exam import Method
from trainer.backtest.methods import btyd, classifiers, networks, rules, survival

OURS = "attention_rnn"
RIVALS: dict[str, Method] = {
    "rnn": partial(networks.bare_recurrent, "tanh"),
    "lstm": partial(networks.bare_recurrent, "lstm"),
    "attention_bilstm_cnn": networks.attention_bilstm_cnn,
    "recency": classifiers.recency,
    **{name: partial(classifiers.on_handmade_features, name) for name in classifiers.CLASSIFIERS},
    **{name: partial(btyd.risk, likelihood) for name, likelihood in btyd.LIKELIHOODS.items()},
    "cox": survival.cox,
    "weibull": survival.weibull,
    "three_sigma": rules.three_sigma,
    "cadence": rules.cadence,
}
