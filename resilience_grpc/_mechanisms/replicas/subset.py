"""Which of a large fleet's addresses one channel connects to."""

from collections.abc import Collection


class Subset:
    """Each channel puts addresses in a random order of its own, and takes the first (rendezvous hashing).

    So an address that comes or goes changes at most one connection.
    """

    def __init__(self, seed: float) -> None:
        self._seed = seed
        self._turn = 0
        self._last_down: dict[str, int] = {}  # The turn in which each was.

    def choose(self, addresses: Collection[str], down: Collection[str], size: int) -> list[str]:
        """Those that were found `down` go to the back, so one that works never gives way to them."""
        self._turn += 1
        last_down = {each: self._turn if each in down else self._last_down.get(each, 0) for each in addresses}
        self._last_down = {each: turn for each, turn in last_down.items() if turn}
        return sorted(addresses, key=lambda each: (last_down[each], hash((self._seed, each))))[:size]
