from pathlib import Path

import pytest

from churn_core.errors import UserError
from churn_core.times import DAY, HOUR
from churn_io.settings import load_settings


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    Path("churnwatch.toml").write_text('group = "file"\nhorizon = "90d"\nthreshold = 0.4\n')
    monkeypatch.setenv("CHURNWATCH_GROUP", "variable")
    monkeypatch.setenv("CHURNWATCH_THRESHOLD", "auto")
    settings = load_settings(group="flag", horizon=None)
    assert (settings.group, settings.threshold, settings.horizon) == ("flag", "auto", 90 * DAY)
    assert load_settings(horizon="36h").horizon == 36 * HOUR


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("TRESHOLD", "0.5", "Did you mean CHURNWATCH_THRESHOLD"),
        ("THRESHOLD", "50", "probability"),
        ("HORIZON", "90", "a number and a unit"),
        ("GROUP", "{a}b", "group"),
        ("TIMEZONE", "Mars/Olympus", "timezone"),
        ("ALERTS_TOPIC", "orders", "a name of its own"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, value, message):
    monkeypatch.setenv(f"CHURNWATCH_{variable}", value)
    with pytest.raises(UserError, match=message):
        load_settings()


def test_a_misspelt_key_in_the_file_is_an_error():
    Path("churnwatch.toml").write_text('redis_uri = "redis://x"\n')
    with pytest.raises(UserError, match="Did you mean redis_url"):
        load_settings()
