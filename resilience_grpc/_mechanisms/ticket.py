from collections.abc import Callable


class Ticket:
    """A place in a limiter's queue. `granted` is None while it waits.

    Whoever holds it waits for `on_decided` or for `patience` seconds, and then hands it back to the limiter.
    """

    __slots__ = ("_wake", "granted", "patience")

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.granted: bool | None = None
        self._wake: Callable[[], object] | None = None

    def on_decided(self, wake: Callable[[], object]) -> None:
        """`wake` may run twice, on any thread, and must not block."""
        self._wake = wake
        if self.granted is not None:
            wake()

    def notify(self) -> None:
        wake, self._wake = self._wake, None
        if wake is not None:
            wake()
