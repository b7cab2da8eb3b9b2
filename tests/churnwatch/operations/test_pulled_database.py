"""A database as the shop, on a real Kafka and Redis. The wholesaler is synthetic."""

import pytest

from churn_core.errors import UserError
from churn_core.events.log import LogBuilder
from churn_core.model.bundle import Bundle
from churn_core.times import DAY, HOUR
from churn_io.bundles import write_bundle
from churn_io.clock import wall_clock
from churn_io.settings import Settings, as_given
from churn_io.sources.json_messages import JsonReader
from churnwatch.console.setup.connections import answer_questions
from churnwatch.operations.forget import forget_everywhere
from churnwatch.operations.pulled_database import pull_round
from stream_app.pull.cursor import PullFolder
from stream_app.pull.shops import api_of
from tests.harness.databases import PASSWORD, Wholesaler
from tests.harness.installation import wait_for
from tests.harness.lists import rows_by_id
from tests.harness.monitor import Monitor
from trainer.history.archive import Archive
from trainer.history.archiver import archive_now

EVERYTHING = "SELECT * FROM orders"
SINCE = "SELECT * FROM orders WHERE updated_at >= :since"


class Connected:
    """Real rounds. What they send is put into Redis and the archive here, as a worker and the trainer would."""

    def __init__(self, site, model_dir, wholesaler, query=EVERYTHING):
        self.site, self.wholesaler, self._applied = site, wholesaler, set()
        self.query = query
        site.create_topics()
        site.publish(model_dir)

    @property
    def settings(self):
        return Settings(
            **as_given(self.site.settings) | {"database_url": self.wholesaler.url, "database_query": self.query}
        )

    def pull(self, answer="", audit=False):
        """Gives the number of messages that the round sent."""
        folder = PullFolder(self.settings.data_dir)
        if audit:
            cursor = folder.read(api_of(self.settings).identity)
            cursor.plan_audit(wall_clock(), 0)
            folder.save(cursor)
        with folder.held():
            pull_round(self.settings, answer)
        sent = {
            (topic, each.partition(), each.offset()): each.value()
            for topic in self.settings.source_topics
            for each in self.site.messages(topic)
        }
        builder = LogBuilder(wall_clock())
        for place in (new := sorted(sent.keys() - self._applied)):
            builder.add_all(JsonReader(self.settings).read_mapped(sent[place]))
        self._applied.update(new)
        if new:
            monitor = Monitor(self.settings, None)
            monitor.intake.apply(builder.build(), monitor.live.context())
            archive_now(Archive(self.settings), self.settings)
        return len(new)

    def rows(self):
        return rows_by_id(self.site.store, Monitor(self.settings, None).live.context())

    def stored(self):
        rows = self.rows().values()
        return {row.customer_id: (row.orders, round(row.total_spend, 1)) for row in rows if row.orders}

    def assert_right(self):
        stored, truth = self.stored(), self.wholesaler.truth()
        assert stored.keys() == truth.keys()
        assert {each: stored[each] for each in truth if stored[each] != pytest.approx(truth[each], abs=0.11)} == {}


@pytest.fixture
def connected(site, model_dir, tmp_path):
    connected = Connected(site, model_dir, Wholesaler(f"sqlite:///{tmp_path}/shop.db"))
    connected.pull()
    return connected


@pytest.mark.parametrize(("kind", "query"), [("sqlite", EVERYTHING), ("postgres", SINCE)])
def test_late_corrected_moved_cancelled_and_deleted_rows_all_end_right(site, model_dir, tmp_path, request, kind, query):
    url = request.getfixturevalue(kind) if kind == "postgres" else f"sqlite:///{tmp_path}/shop.db"
    shop = Wholesaler(url)
    connected = Connected(site, model_dir, shop, query)
    assert [connected.pull(), connected.pull()] == [0, 0]
    connected.assert_right()

    shop.add(("new", "c1", 0.9, 30), ("refund", "c1", 0.8, -5))
    shop.change("order_id = 'o99'")
    assert connected.pull() == 2
    connected.assert_right()

    shop.change("order_id = 'o100'", total=1)
    shop.change("order_id = 'o101'", order_date=shop.ago(40))
    shop.change("order_id = 'o102'", customer_id="c1")
    shop.change("order_id = 'o103'", status="cancelled")
    shop.change("order_id = 'o104'", status="pending")
    shop.change("customer_id = 'c1'", phone="555 0001", owner="Al")
    connected.pull()
    connected.assert_right()
    assert (connected.rows()["c1"].phone, connected.rows()["c1"].owner) == ("555 0001", "Al")

    shop.run("DELETE FROM orders WHERE order_id = 'refund'")
    connected.pull()
    connected.assert_right()

    # Nothing in the recent rows shows these, so with `:since` they wait for the daily audit.
    shop.add(("late", "c2", 90, 77))
    shop.run("DELETE FROM orders WHERE order_id = 'o105'")
    connected.pull(audit=True)
    connected.assert_right()

    shop.add(("o105", "c3", 5, 12), ("refund", "c1", 0.8, -5))
    shop.change("order_id IN ('o103', 'o104')", status="paid")
    connected.pull(audit=True)
    connected.assert_right()
    shop.change("order_id = 'o103'", status="cancelled")
    connected.pull()
    connected.assert_right()
    assert connected.pull(audit=True) == 0
    files = [file for file in site.settings.data_dir.rglob("*") if file.is_file()]
    assert not [file for file in files if PASSWORD.encode() in file.read_bytes() or file.suffix == ".csv"]


def test_a_table_that_is_being_loaded_again_deletes_nothing(connected):
    shop, before = connected.wholesaler, connected.stored()
    shop.run("CREATE TABLE whole AS SELECT * FROM orders")
    count = len(shop.run("SELECT 1 FROM orders"))
    assert 0.01 * count > 3
    for loaded, words in ((0, "no events"), (count // 2, "are missing"), (count - 3, "3 are missing")):
        shop.run("DELETE FROM orders")
        shop.run(f"INSERT INTO orders SELECT * FROM whole ORDER BY order_date LIMIT {loaded}")
        with pytest.raises(UserError, match=words):
            connected.pull()
        assert connected.stored() == before
    shop.run("INSERT INTO orders SELECT * FROM whole EXCEPT SELECT * FROM orders")
    assert (connected.pull(), PullFolder(connected.settings.data_dir).questions().are_open) == (0, False)

    # Nor do orders go because a query no longer reaches back to them.
    connected.query = f"{EVERYTHING} WHERE order_date > '{shop.ago(60)}'"
    assert (connected.pull(), connected.stored()) == (0, before)


@pytest.mark.parametrize("answer", ["add", "keep"])
def test_the_owner_is_asked_once_before_over_one_percent_go(connected, answer):
    shop, before = connected.wholesaler, connected.stored()
    shop.run("DELETE FROM orders WHERE order_id LIKE 'o1_'")
    for _ in range(2):
        with pytest.raises(UserError, match="10 are missing"):
            connected.pull()
    answer_questions({"answer": answer}, connected.settings)
    assert [connected.pull(), connected.pull()] == [0, 0]
    assert (connected.stored() == before) == (answer == "keep")
    if answer == "add":
        connected.assert_right()


def test_amounts_that_all_change_are_asked_about_as_they_would_be_in_a_file(connected):
    shop, before = connected.wholesaler, connected.stored()
    shop.run("UPDATE orders SET total = total * 2")
    for _ in range(2):
        with pytest.raises(UserError, match="would get another amount"):
            connected.pull()
    assert connected.stored() == before
    answer_questions({"answer": "add"}, connected.settings)
    shop.run("DELETE FROM orders WHERE order_id = 'o50'")
    assert [connected.pull(), connected.pull()] == [0, 0]
    connected.assert_right()


def test_a_cancellation_that_is_cleared_is_withdrawn_and_one_that_is_moved_is_not(site, subscription_model, tmp_path):
    write_bundle(Bundle.of(subscription_model, 0), tmp_path / "model")
    shop = Wholesaler(f"sqlite:///{tmp_path}/shop.db", customers=1)
    shop.run("CREATE TABLE plans (subscription_id, customer_id, plan, amount, started_at, cancelled_at)")
    rows = [
        {"n": f"s{n}", "start": str(shop.ago(300 - n)), "end": str(shop.ago(10)) if n < 20 else None}
        for n in range(280)
    ]
    shop.run("INSERT INTO plans VALUES (:n, :n, 'gold', 12.5, :start, :end)", rows)
    connected = Connected(site, tmp_path / "model", shop, "SELECT * FROM plans")
    connected.pull()
    shop.run("UPDATE plans SET cancelled_at = NULL WHERE customer_id = 's1'")
    shop.run(f"UPDATE plans SET cancelled_at = '{shop.ago(15)}' WHERE customer_id = 's2'")
    shop.run(f"UPDATE plans SET cancelled_at = '{shop.ago(11)}' WHERE customer_id = 's100'")
    connected.pull()
    stages = {each: connected.rows()[each].stage == "lapsed" for each in ("s1", "s2", "s3", "s100", "s101")}
    assert stages == {"s1": False, "s2": True, "s3": True, "s100": True, "s101": False}


def test_a_new_status_is_a_question_and_a_changed_row_does_not_bring_back_someone_who_was_forgotten(connected):
    shop = connected.wholesaler
    forget_everywhere(connected.settings, "c1", print)
    shop.change("customer_id = 'c1'", phone="555 0001")
    shop.change("order_id = 'o50'", status="geliefert?")
    with pytest.raises(UserError, match=r"--map 'status:geliefert\?=paid'") as asked:
        connected.pull()
    assert str(connected.settings.data_dir) not in str(asked.value)
    connected.site.settings = connected.settings.model_copy(update={"mapping": {"status:geliefert?": "paid"}})
    connected.pull()
    assert ("c1" in connected.rows(), connected.site.store.details.read(["c1"])) == (False, {})
    assert "c1" not in {note.customer for note in Archive(connected.settings).notes()}


def test_the_service_follows_a_nightly_table_without_taking_a_quiet_day_for_silence(site, model_dir, postgres):
    shop = Wholesaler(postgres, ends=2)
    site.publish(model_dir)
    site.worker()
    pull = site.start("pull", database_url=postgres, database_query=SINCE, pull_every="1s")
    wait_for(lambda: "Up to date with the database postgres" in pull.log, lambda: pull.log)
    wait_for(lambda: not site.store.control.read().hold, lambda: site.store.control.read().why_held)
    assert wall_clock() - 3 * DAY < site.clock() < wall_clock() - 2 * DAY

    shop.add(("night", "c1", 0.25, 30))
    wait_for(lambda: site.clock() > wall_clock() - 7 * HOUR, lambda: pull.log)
    assert site.clock() < wall_clock() - 5 * HOUR
    shop.run("DROP TABLE orders")
    wait_for(lambda: site.store.control.read().hold == "source", lambda: pull.log)
    assert 'relation "orders" does not exist' in site.store.control.read().why_held
    assert PASSWORD not in pull.log
