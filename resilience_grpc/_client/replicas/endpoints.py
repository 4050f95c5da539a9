from collections.abc import Callable
from typing import Any

from ..endpoint import Endpoint


class Endpoints(dict[Any, Endpoint]):
    """One method's endpoint on each connection that it has used, and that is still open."""

    def __init__(self, endpoint_on: Callable[[Any], Endpoint]) -> None:
        self._endpoint_on = endpoint_on

    def __missing__(self, connection: Any) -> Endpoint:
        for closed in [each for each in list(self) if each.is_closed]:
            self.pop(closed, None)
        endpoint = self[connection] = self._endpoint_on(connection.channel)
        return endpoint
