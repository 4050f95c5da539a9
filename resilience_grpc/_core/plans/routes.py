from collections.abc import Hashable
from typing import NamedTuple

from ..._policy.layers import Subject


class Route(NamedTuple):
    """What a plan is compiled for."""

    path: str  # /package.Service/Method
    streaming: bool
    target: str | None = None
    is_command: bool = False  # On the server's side, a block under `request`.
    is_http: bool = False  # Its path is then a pattern of `server.routes`.
    backend: Hashable = None  # Where a channel that has no target leads.

    @property
    def name(self) -> str:
        return self.path if self.is_http else self.path.removeprefix("/")

    @property
    def subject(self) -> Subject:
        return Subject(route=self.path) if self.is_http else Subject(self.target, self.service, self.method)

    @property
    def service(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def method(self) -> str:
        return self.name.rpartition("/")[2]
