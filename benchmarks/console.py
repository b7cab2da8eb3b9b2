"""How long each of the console's pages takes to open, on a site that `benchmarks.million` has loaded."""

import json
import time
from collections import defaultdict
from statistics import median
from urllib.request import urlopen

from benchmarks.workload import name_of
from churn_core.events.notes import Note
from churn_io.customers.people import add_notes
from tests.harness.installation import Installation, wait_for

SECONDS = 120


def add_details(site: Installation, customers: int) -> None:
    for start in range(0, customers, 5000):
        notes = [
            Note(name_of(number), "detail", field, 1, value)
            for number in range(start, min(start + 5000, customers))
            for field, value in (
                *(("name", f"Name {number}"), ("email", f"{number}@example.com")),
                *(("owner", f"Owner {number % 20}"), ("region", f"Region {number % 30}")),
            )
        ]
        add_notes(site.store, notes, {})


def time_pages(site: Installation, seconds: float = SECONDS) -> list[tuple[str, str, str]]:
    """Each page's median and longest time."""
    started = time.perf_counter()
    console = site.start("console")
    wait_for(lambda: console.get("/healthz")[0] == 200, "the console", 300)
    rows = [("Its start", f"{time.perf_counter() - started:.0f} s", "")]
    url = f"http://127.0.0.1:{console.port}"
    first = json.load(urlopen(f"{url}/api/at-risk"))["customers"][0]["customer_id"]
    pages = {
        "The worklist": "",
        "Its page 100, by days left": "?page=100&sort=days_left",
        "A search of everyone": "?q=0042",
        "An owner and a segment": "?owner=Owner+3&segment=region%3DRegion+13",
        "Those slipping": "?stage=slipping",
        "Those lapsed": "?stage=lapsed",
        "A customer": f"customer?id={first}",
        "The busiest customer": f"customer?id={name_of(0)}",
        "Overview": "overview",
        "Results": "results",
        "Model": "model",
    }
    times = defaultdict(list)
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        for name, path in pages.items():
            started = time.perf_counter()
            urlopen(f"{url}/{path}").read()
            times[name].append(1000 * (time.perf_counter() - started))
            time.sleep(0.2)
    console.stop()
    return rows + [(name, f"{median(each):.0f} ms", f"{max(each):.0f} ms") for name, each in times.items()]
