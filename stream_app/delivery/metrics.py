"""What `deliver` tells Prometheus."""

from churn_io.probes import Instruments


class Metrics(Instruments):
    def __init__(self) -> None:
        super().__init__("churnwatch_delivery")
        self.posts = self.counter("requests_total", "Requests, by how they ended.", "sink", "outcome")
        self.alerts = self.gauge("alerts", "Alerts in each state.", "sink", "state")
        self.stopped = self.gauge("stopped", "1 once the destination has answered 410 Gone.", "sink")
        self.failing = self.gauge("failing_seconds", "For how long every request has failed.", "sink")
        self.reused = self.counter("reused_ids_total", "Alerts not sent, as another alert had their id.")
