"""How long the console's pages and actions take in a large synthetic shop, and how much memory the console needs."""

import argparse
import json
import re
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from statistics import median
from urllib.parse import urlencode
from urllib.request import urlopen

import msgspec
import numpy as np

from benchmarks.rig import empty_site, note
from benchmarks.workload import name_of, synthetic
from churn_core.events.log import EventLog
from churn_core.events.notes import Note
from churn_core.model.bundle import Bundle
from churn_core.times import DAY, SECOND, format_iso
from churn_io.bundles import write_bundle
from churn_io.clock import wall_clock
from churn_io.customers.people import add_notes
from churn_io.customers.transaction import CustomerUpdater
from churn_io.store.team import TeamChoices
from churnwatch.terminal import show_table
from churnwatch.up.processes import churnwatch_command
from tests.harness.events import log_of
from tests.harness.installation import Installation, Service, wait_for
from tests.harness.mail_server import MailServer
from tests.harness.subscribers import subscribers
from trainer.fitting.fit import Recipe, fit
from trainer.fitting.forecast import fit_forecast
from trainer.history.archive import Archive
from trainer.history.backfill import backfill, move_clock_after_import
from trainer.history.summaries import record_summaries
from trainer.recording import record_figures

SEED_CUSTOMERS = 5000
"""A history of this many customers is made, and then copied under other ids."""
CONTACTED_ONE_IN = 20
OWNERS = 20
LIVE_EVENTS_A_SECOND = 100


def seed_history(churn: str) -> EventLog:
    if churn == "lapse":
        return synthetic(SEED_CUSTOMERS, 100, history_each=8).history
    events = [
        each
        for each in subscribers(SEED_CUSTOMERS).events
        if each.get("type", "order") in ("signup", "order", "cancel")
    ]
    return log_of(each | {"period": "1mo"} if each.get("type", "order") == "order" else each for each in events)


def load(site: Installation, churn: str, customers: int) -> None:
    seed = seed_history(churn)
    until = int(seed.rows["time"].max()) + 1
    model = fit(seed, until, Recipe(churn, 14 if churn == "lapse" else 30, device="cpu")).model
    model.card = msgspec.structs.replace(model.card, forecast=fit_forecast(seed, until, model.definition))
    write_bundle(Bundle.of(model, wall_clock()), site.folder / "model")
    site.store.control.create()
    site.publish(site.folder / "model")
    live = CustomerUpdater(site.store, site.settings)
    chance = np.random.default_rng(0)
    for first in range(0, customers, SEED_CUSTOMERS):
        numbers = range(first, first + SEED_CUSTOMERS)
        rows = seed.rows.copy()
        rows["amount"] *= chance.uniform(0.5, 2, SEED_CUSTOMERS)[seed.indices]
        backfill(live, replace(seed, customers=list(map(name_of, numbers)), rows=rows), until)
        add_notes(site.store, [each for number in numbers for each in notes_about(number, until)], {})
    move_clock_after_import(live, until, alerts=False)
    record_figures(site.store, live.context())
    # The page reads recorded cohorts, whose size depends on the months and not on the customers.
    Archive(site.settings).add(replace(seed, customers=list(map(name_of, range(len(seed.customers))))))
    record_summaries(site.store, Archive(site.settings), site.settings)


def notes_about(number: int, until: int) -> Iterator[Note]:
    details = {"name": f"Name {number}", "email": f"{number}@example.com"}
    details |= {"owner": f"Owner {number % OWNERS}", "region": f"Region {number % 30}"}
    yield from (Note(name_of(number), "detail", field, 1, value) for field, value in details.items())
    if number % CONTACTED_ONE_IN == 0:
        yield Note(
            name_of(number), "contacted", f"Campaign {number % 7}", until - DAY, action_id=f"action {number % 77}"
        )


@contextmanager
def live_orders(site: Installation, customers: int) -> Iterator[None]:
    """Keep a worker busy, so that the table changes between any two requests."""
    stopping = threading.Event()
    at = site.clock()

    def send() -> None:
        chance = np.random.default_rng(1)
        while not stopping.wait(0.1):
            numbers = chance.integers(customers, size=LIVE_EVENTS_A_SECOND // 10)
            site.send({"customer_id": name_of(n), "timestamp": format_iso(at + SECOND), "amount": 30} for n in numbers)

    thread = threading.Thread(target=send)
    thread.start()
    yield
    stopping.set()
    thread.join()


def requests_to(console: Service) -> dict[str, Callable[[], object]]:
    url = f"http://127.0.0.1:{console.port}"
    # The synthetic subscribers differ only by failed payments, which are left out here, so none may be at risk.
    lists = (json.load(urlopen(f"{url}/api/at-risk{query}"))["customers"] for query in ("", "?stage=active"))
    first_page = [row["customer_id"] for row in next(filter(None, lists))]
    assigned = [""]

    def page(path: str) -> Callable[[], object]:
        return lambda: urlopen(f"{url}/{path}").read()

    def assign() -> None:
        form = {"action": "assigned", "owner": "A new owner", "by": "Kim", "stamp": token_hex(8), "id": first_page}
        assigned[0] = re.findall(r"action_id=([^&]+)", urlopen(url, urlencode(form, doseq=True).encode()).url)[0]

    return {
        "The worklist": page(""),
        "Its page 100, by days left": page("?page=100&sort=days_left"),
        "A search of everyone": page("?q=name+0042"),
        "An owner and a segment": page("?owner=Owner+3&segment=region%3DRegion+13"),
        "Those active": page("?stage=active"),
        "Those lapsed": page("?stage=lapsed"),
        "A customer": page(f"customer?id={first_page[0]}"),
        "Overview": page("overview"),
        "Revenue": page("revenue"),
        "First-time buyers": page("?stage=current&first_time=true"),
        "Results": page("results"),
        "Team": page("team"),
        "A search for a phone number": page("?q=202-555-0142"),
        "Model": page("model"),
        "Assign 50, and the list again": assign,
        "Undo that, and the list again": lambda: urlopen(
            url, f"action=undone&by=Kim&action_id={assigned[0]}".encode()
        ).read(),
    }


def megabytes(service: Service) -> int:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[0]) // 1024


def started_console(site: Installation) -> Service:
    console = site.start("console")
    wait_for(lambda: console.get("/healthz")[0] == 200, "the console", 300)
    return console


def time_console(site: Installation, customers: int, rounds: int) -> list[tuple[str, str, str]]:
    started = time.perf_counter()
    console = started_console(site)
    wait_for(lambda: console.get("/api/at-risk?stage=new")[0] == 200, "the table", 600)
    rows = [("Its start", f"{time.perf_counter() - started:.0f} s", "")]
    times = defaultdict(list)
    requests = requests_to(console)
    with live_orders(site, customers):
        for _ in range(rounds):
            for name, request in requests.items():
                started = time.perf_counter()
                request()
                times[name].append(1000 * (time.perf_counter() - started))
                time.sleep(0.2)
    rows += [(name, f"{median(each):.0f} ms", f"{max(each):.0f} ms") for name, each in times.items()]
    rows.append(("Its memory", f"{megabytes(console):,} MB", ""))
    console.stop()
    return rows


def time_mail(site: Installation) -> str:
    site.store.team.put(TeamChoices({f"Owner {number}": f"owner{number}@shop.example" for number in range(OWNERS)}))
    with MailServer(site.folder) as server:
        env = site.environment(server.settings | {"console_url": "https://churn.example"})
        started = time.perf_counter()
        command = churnwatch_command("deliver", "--send-weekly")
        subprocess.run(command, env=env | {"SSL_CERT_FILE": str(server.certificate)}, check=True)
        seconds = time.perf_counter() - started
    largest = max(len(mail.as_bytes()) for mail in server.mails) / 2**20
    return f"The weekly mail to {OWNERS} owners took {seconds:.0f} s. The largest had {largest:.1f} MB."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=1_000_000)
    parser.add_argument("--churn", choices=["lapse", "cancel"], default="lapse")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with empty_site() as site:
        note(f"Loading {options.customers:,} customers")
        load(site, options.churn, options.customers)
        site.worker()
        site.settle(900)
        note(f"{site.status().at_risk:,} are at risk")
        show_table(["The console", "Median", "Longest"], time_console(site, options.customers, options.rounds))
        print(time_mail(site))


if __name__ == "__main__":
    main()
