"""Client CPU with a message of 12 KB, under four policies that people write."""

import json
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from google.protobuf.descriptor_pb2 import DescriptorProto as Message

from resilience_grpc import Resilience

from ..harness.bench import Batch, Bench
from ..harness.paired import differences, estimate, ratios
from ..harness.processes import METHOD
from ..harness.report import header, row, title
from ..harness.services import Service
from ..harness.targets import Target, print_targets
from ..peers import PYRESILIENCE, ours, pyresilience_decorator
from ..peers.peer import Call

_LIMIT = 0.15
_RATE = 1_000_000  # Counted on every call, and never reached.
_METADATA = (("x-tenant", "acme"),)
# It stands for a page of results: 225 records, each with strings and numbers. The server echoes it.
_REQUEST = Message(
    field=[
        {
            "name": f"record_{n:05}",
            "number": n + 1,
            "type_name": ".shop.catalog.v1.Book",
            "json_name": f"record{n:05}",
        }
        for n in range(225)
    ]
)
# What each adds to the plain policy, which has a timeout, retries with a budget, a breaker and a limit.
_POLICIES: dict[str, dict[str, Any]] = {
    "plain": {},
    "`slow_call` and a rate limit": {
        "circuit_breaker": {"slow_call": "5s"},
        "rate_limit": {"per_second": _RATE},
    },
    "a breaker by tenant": {"circuit_breaker": {"by": "x-tenant"}},
    "a fallback": {"fallback": {"response": {}}},
}
_CACHED = {"idempotent": True, "fallback": {"cache_for": "1m"}}


def _method(channel: Any) -> Call:
    return channel.unary_unary(METHOD, Message.SerializeToString, Message.FromString, _registered_method=True)


def _with_message(method: Call) -> Call:
    return lambda _, timeout: method(_REQUEST, timeout=timeout, metadata=_METADATA)


def _with_new_stub(channel: Any) -> Call:
    def call(_: bytes, timeout: float) -> Any:
        methods = [_method(channel) for _ in range(10)]
        return methods[0](_REQUEST, timeout=timeout, metadata=_METADATA)

    return call


def _ours(channel: Any, settings: dict[str, Any]) -> Any:
    policy = json.loads(ours.policy())
    defaults = policy["client"]["defaults"]
    defaults |= {key: defaults[key] | value if key in defaults else value for key, value in settings.items()}
    return Resilience.from_yaml(json.dumps(policy)).intercept_channel(channel)


def _theirs(runtime: str, channel: Any, settings: dict[str, Any]) -> Call:
    from pyresilience import FallbackConfig, RateLimiterConfig

    features: dict[str, Any] = {}
    if "rate_limit" in settings:
        features["rate_limiter"] = RateLimiterConfig(_RATE, 1.0)
    if "fallback" in settings:
        features["fallback"] = FallbackConfig(lambda error: Message())
    decorate = partial(pyresilience_decorator.decorated, _with_message(_method(channel)), runtime, True)
    if "by" not in settings.get("circuit_breaker", {}):
        return decorate(**features)
    by_tenant = {"acme": decorate(**features)}
    return lambda request, timeout: by_tenant[dict(_METADATA)["x-tenant"]](request, timeout)


async def measure(bench: Bench) -> None:
    runtime = bench.runtime.name
    dial: Callable[[], Any] = partial(bench.runtime.channel, bench.host().start(Service()))
    has_peer = not PYRESILIENCE.obstacle(runtime)
    calls = {
        ("bare", ""): _with_message(_method(dial())),
        ("bare", "again"): _with_message(_method(dial())),
        ("bare", "stub"): _with_new_stub(dial()),
        ("ours", "cached"): _with_message(_method(_ours(dial(), _CACHED))),
        ("ours", "stub"): _with_new_stub(_ours(dial(), {})),
    }
    for name, settings in _POLICIES.items():
        calls["ours", name] = _with_message(_method(_ours(dial(), settings)))
        if has_peer:
            calls["theirs", name] = _theirs(runtime, dial(), settings)
    timings = await bench.time({key: Batch(call) for key, call in calls.items()}, effort=3)
    bare = timings["bare", ""].cpu

    def added(*key: str, over: str = "") -> Any:
        baseline = timings["bare", over].cpu
        return estimate(ratios(differences(timings[key].cpu, baseline), baseline))  # type: ignore[index]

    title(f"Policies, {runtime}", f"CPU added to a bare call, with {_REQUEST.ByteSize():,} bytes each way.")
    header(f"{runtime}: a bare call takes {median(bare):.0f} µs", "resilience_grpc", "pyresilience")
    for name in _POLICIES:
        row(
            name,
            f"{added('ours', name):+.1%}",
            f"{added('theirs', name):+.1%}" if has_peer else "not installed",
        )
    row("a fallback with `cache_for`", f"{added('ours', 'cached'):+.1%}", "")
    row("plain, and a new stub for each call", f"{added('ours', 'stub', over='stub'):+.1%}", "")
    row("no policy, which shows the noise", f"{added('bare', 'again'):+.1%}", "")
    print_targets([Target(name, added("ours", name), "+.1%", _LIMIT) for name in _POLICIES])
