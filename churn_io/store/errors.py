"""Why the store refuses to go on."""

from churn_core.errors import UserError


class StateLost(UserError):
    def __init__(self) -> None:
        super().__init__(
            "Redis has lost churnwatch's state: it was flushed, or has evicted keys. "
            "Run `churnwatch rebuild` to restore it from the archive and the topics."
        )


class MayEvict(UserError):
    def __init__(self, policy: str) -> None:
        super().__init__(f"Redis may evict customers: its maxmemory-policy is {policy}. Set it to noeviction.")


class WritesLost(UserError):
    def __init__(self) -> None:
        super().__init__("Redis has gone back to an earlier state while this ran. Run it again.")


class Outdated(Exception):
    """The model or the policy has changed. Load it, and work the change out again."""

    def __init__(self, generation: int) -> None:
        super().__init__(generation)
        self.generation = generation


class OffsetGap(Exception):
    """Redis lacks some events that come before this batch. Rewind to what it has."""
