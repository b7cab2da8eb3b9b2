"""From the queue to one destination."""

import asyncio
import logging
import math
import time

import aiohttp

from churn_core.times import SECOND
from churn_io.clock import wall_clock
from stream_app.delivery.metrics import Metrics
from stream_app.delivery.queue import Queue
from stream_app.delivery.retries import Answer, Outcome, Retries, retry_after
from stream_app.delivery.sinks import Post, Sink

log = logging.getLogger(__name__)

TIMEOUT = aiohttp.ClientTimeout(total=15, connect=10)
IDLE_SECONDS = 0.2
TIDY_SECONDS = 10


class Sender:
    def __init__(self, sink: Sink, queue: Queue, session: aiohttp.ClientSession, metrics: Metrics) -> None:
        self._sink, self._queue, self._session, self._metrics = sink, queue, session, metrics
        self._retries = Retries(queue, sink.most, digest=sink.rest > 0)
        self.stopped_reason: str | None = None
        metrics.stopped.labels(sink.name).set_function(lambda: self.stopped_reason is not None)
        metrics.failing.labels(sink.name).set_function(self._failing_seconds)

    def _failing_seconds(self) -> float:
        since = self._retries.failing_since
        return (wall_clock() - since) / SECOND if since else 0

    async def run(self) -> None:
        self._queue.drop_cleared(wall_clock())
        tidied_at = rests_until = -math.inf
        while True:
            if time.monotonic() - tidied_at > TIDY_SECONDS:
                for state, count in self._queue.tidy(wall_clock()).items():
                    self._metrics.alerts.labels(self._sink.name, state).set(count)
                tidied_at = time.monotonic()
            resting = self.stopped_reason or time.monotonic() < rests_until
            if resting or not (items := self._retries.next_round(wall_clock())):
                await asyncio.sleep(IDLE_SECONDS)
                continue
            self._queue.trying(items)
            answers = await asyncio.gather(*map(self._post, self._sink.posts(items, wall_clock())))
            self._retries.record(answers, wall_clock())
            outcomes = {answer.outcome for answer in answers}
            if Outcome.SENT in outcomes:
                rests_until = time.monotonic() + self._sink.rest / SECOND
            if Outcome.GONE in outcomes:
                self.stopped_reason = (
                    f"The {self._sink.name} answered 410 Gone, so delivery to it has stopped, and its alerts wait. "
                    f"Check CHURNWATCH_{self._sink.name.upper()}_URL, and start `deliver` again."
                )
                log.error("%s", self.stopped_reason)

    async def _post(self, post: Post) -> Answer:
        if post.body is None:
            return Answer(post.items, Outcome.SENT)
        try:
            request = self._session.post(self._sink.url, data=post.body, headers=post.headers, allow_redirects=False)
            async with request as response:
                wait = retry_after(response.headers.get("Retry-After"), wall_clock())
                answer, cause = Answer(post.items, Outcome.of(response.status), wait), str(response.status)
        except (aiohttp.ClientError, TimeoutError) as error:
            unreached = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            # The error's own text may hold the URL, which is a secret.
            answer, cause = Answer(post.items, Outcome.UNREACHED if unreached else Outcome.FAILED), type(error).__name__
        label = {Outcome.SENT: "sent", Outcome.LIMITED: "limited"}.get(answer.outcome, "failed")
        self._metrics.posts.labels(self._sink.name, label).inc()
        if answer.outcome not in (Outcome.SENT, Outcome.GONE):
            log.warning("The %s did not take alert %s (%s)", self._sink.name, post.items[0].id, cause)
        return answer
