"""The parts of a user's service config that apply while a call waits for a connection."""

from typing import Any, NamedTuple

from ..._core.plans.routes import Route


class MethodConfig(NamedTuple):
    timeout: float | None
    wait_for_ready: bool


class MethodConfigs:
    def __init__(self, service_config: dict[str, Any]) -> None:
        entries = service_config.get("methodConfig", ())
        self.has_retries = any("retryPolicy" in entry for entry in entries)
        self._by_name = {
            (name.get("service") or "", name.get("method") or ""): _config_in(entry)
            for entry in entries
            for name in entry.get("name", ())
        }

    def of(self, route: Route) -> MethodConfig | None:
        names = ((route.service, route.method), (route.service, ""), ("", ""))
        return next((self._by_name[name] for name in names if name in self._by_name), None)


def _config_in(entry: dict[str, Any]) -> MethodConfig | None:
    timeout = float(str(entry.get("timeout", "0s")).removesuffix("s")) or None
    config = MethodConfig(timeout, entry.get("waitForReady") is True)
    return config if any(config) else None
