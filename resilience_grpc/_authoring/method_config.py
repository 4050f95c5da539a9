"""One `methodConfig` entry of a service config, as the settings of a policy. gRFC A6 has its rules."""

from typing import Any

from grpc import StatusCode

from .._policy import values
from .._policy.problems import quote
from .._policy.schema import Backoff
from .._policy.values import show_duration
from .config_reader import Fields

Settings = dict[str, Any]

_CHANNEL_OPTIONS = {
    "maxRequestMessageBytes": "grpc.max_send_message_length",
    "maxResponseMessageBytes": "grpc.max_receive_message_length",
}
METHOD_KEYS = ("name", "timeout", "waitForReady", "retryPolicy", "hedgingPolicy", *_CHANNEL_OPTIONS)
_RETRY_KEYS = (
    "maxAttempts",
    "initialBackoff",
    "maxBackoff",
    "backoffMultiplier",
    "retryableStatusCodes",
    "perAttemptRecvTimeout",
)
_HEDGE_KEYS = ("maxAttempts", "hedgingDelay", "nonFatalStatusCodes")

_GRPC_MAX_ATTEMPTS = 5
_UINT32 = values.whole_number(0, 2**32 - 1)
_AMOUNT = values.number(0, 10**12)


def settings_of(entry: Fields) -> Settings:
    """Only what the entry turns on, with every field written out so that nothing merges into it."""
    settings: Settings = {}
    timeout = entry.value("timeout", _duration)
    if timeout:
        settings["timeout"] = show_duration(timeout)
    elif timeout is not None:
        entry.note("a timeout of zero is taken as no timeout.")
    if (waits := entry.value("waitForReady", values.switch)) is not None:
        settings["wait_for_ready"] = waits
    retry, hedge = entry.section("retryPolicy", _RETRY_KEYS), entry.section("hedgingPolicy", _HEDGE_KEYS)
    if retry and hedge:
        entry.mistake("it has both retryPolicy and hedgingPolicy; keep one")
    elif retry:
        settings |= _retry(retry, timeout)
    elif hedge:
        settings |= _hedge(hedge, timeout)
    for key, option in _CHANNEL_OPTIONS.items():
        if key in entry:
            entry.note(f"{key} does not carry over; the channel option {option} sets it for a whole channel.")
    return settings


def _retry(policy: Fields, timeout: float | None) -> Settings:
    codes = _codes(policy, "retryableStatusCodes")
    attempt_timeout = _attempt_timeout(policy, timeout)
    if not codes and not attempt_timeout:
        policy.note("it has no code to retry, so there is no retry.")
        return {}
    attempts, backoff = _attempts(policy), _backoff(policy)
    if attempts == 1:
        if attempt_timeout:
            policy.note("with one attempt, perAttemptRecvTimeout is left out. Use timeout to limit the call.")
        return {}
    retry = {"max_attempts": attempts, "codes": codes, "backoff": backoff}
    if not attempt_timeout:
        return {"retry": retry}
    policy.note(
        "attempt_timeout needs 'idempotent: true', which is set: check that it is true. By default grpcio "
        "ignores perAttemptRecvTimeout, so these retries will be new traffic. attempt_timeout limits the "
        "whole of an attempt, so take it off long streams."
    )
    return {"idempotent": True, "retry": retry | {"attempt_timeout": show_duration(attempt_timeout)}}


def _attempt_timeout(policy: Fields, timeout: float | None) -> float | None:
    seconds = policy.value("perAttemptRecvTimeout", _duration)
    if seconds == 0:
        policy.note("a perAttemptRecvTimeout of zero is taken as no limit.")
    elif seconds and timeout and seconds >= timeout:
        policy.note("perAttemptRecvTimeout is no shorter than the timeout, so it is left out.")
        return None
    return seconds


def _backoff(policy: Fields) -> Settings:
    def given(key: str, parse: Any, field: str) -> float:
        value: float | None = policy.value(key, parse)
        if value is None:
            policy.note(f"{key} is missing, so backoff.{field} has its default.")
            return float(Backoff.model_fields[field].default)
        return value

    initial, longest = given("initialBackoff", _duration, "initial"), given("maxBackoff", _duration, "max")
    if "maxBackoff" not in policy:
        longest = max(initial, longest)
    multiplier = given("backoffMultiplier", _AMOUNT, "multiplier")
    allowed = min(max(multiplier, 1), values.MAX_MULTIPLIER)
    if allowed != multiplier:
        policy.note(f"backoffMultiplier is {multiplier:g}; the nearest that a policy allows is {allowed:g}.")
    return {
        "initial": show_duration(min(initial, longest)),  # gRPC caps the first wait too.
        "max": show_duration(longest),
        "multiplier": int(allowed) if allowed == int(allowed) else allowed,
    }


def _hedge(policy: Fields, timeout: float | None) -> Settings:
    attempts, codes = _attempts(policy), _codes(policy, "nonFatalStatusCodes")
    delay = policy.value("hedgingDelay", _duration) or 0.0
    if attempts == 1:
        return {}
    if timeout and delay > timeout:
        policy.note("hedgingDelay is longer than the timeout, so it is cut to that.")
        delay = timeout
    policy.note(
        "hedging needs 'idempotent: true', which is set: check that it is true. grpcio ignores "
        "hedgingPolicy, so these hedges will be new traffic."
    )
    hedge = {"after": show_duration(delay), "max_attempts": attempts, "codes": codes}
    return {"idempotent": True, "hedge": hedge}


def _attempts(policy: Fields) -> int:
    attempts = policy.value("maxAttempts", _UINT32)
    if not attempts:  # In proto JSON, zero is the same as absent.
        policy.note(f"maxAttempts is missing, so it is {_GRPC_MAX_ATTEMPTS}, the most that gRPC allows.")
    elif attempts > _GRPC_MAX_ATTEMPTS:
        policy.note(f"maxAttempts is {attempts}, which gRPC treats as {_GRPC_MAX_ATTEMPTS}, so it is that.")
    elif attempts == 1:
        policy.note("maxAttempts is 1, so there is no further attempt.")
    return min(attempts or _GRPC_MAX_ATTEMPTS, _GRPC_MAX_ATTEMPTS)


def _codes(policy: Fields, key: str) -> list[str]:
    codes = dict.fromkeys(policy.values(key, values.status_code))
    if StatusCode.OK in codes:
        policy.note(f"OK is left out of {key}, because it is not a failure.")
    return [code.name for code in codes if code is not StatusCode.OK]


def _duration(written: object) -> float:
    # A config that was dumped from a proto by a general tool has the Duration's own fields.
    if isinstance(written, dict):
        if not written.keys() <= {"seconds", "nanos"}:
            raise ValueError(f"expected a duration such as 1.5s, not {quote(written)}")
        written = f"{_AMOUNT(written.get('seconds', '0')) + _AMOUNT(written.get('nanos', '0')) / 1e9:.9f}s"
    seconds = values.duration_or_zero(written)
    return seconds and max(seconds, values.SHORTEST_DURATION)
