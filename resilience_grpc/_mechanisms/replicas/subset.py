"""Which of a large fleet's addresses one channel connects to."""

from collections.abc import Collection


class Subset:
    """Each channel puts addresses in a random order of its own, and takes the first (rendezvous hashing).

    So an address that comes or goes changes at most one connection.
    """

    def __init__(self, seed: float) -> None:
        self._seed = seed
        self._passed_over: set[str] = set()

    def choose(self, addresses: Collection[str], down: Collection[str], size: int) -> list[str]:
        """Those that were found `down` give way to others, for as long as there are others."""
        self._passed_over = {each for each in addresses if each in self._passed_over or each in down}
        if len(addresses) - len(self._passed_over) < size:
            self._passed_over = {each for each in addresses if each in down}
        return sorted(addresses, key=lambda each: (each in self._passed_over, hash((self._seed, each))))[
            :size
        ]
