"""Everything that we assume of grpcio's internals.

Each assumption is checked as this module loads, and has a safe fallback. The checks read grpcio's code and
make no channel, which would start its core before a fork. The words of its core's statuses cannot be read
that way, and words that are not known count as a handler's.
"""

import copy
import gc
import inspect
import pkgutil
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import lru_cache, partial, wraps
from operator import attrgetter
from typing import Any, NamedTuple

import grpc

from .._core.classify import Source
from .._core.wire import KEY

Code = grpc.StatusCode


unmet_assumptions: list[str] = []  # What follows from each, for the warning.


def _assume(otherwise: str, *facts: bool) -> bool:
    if not all(facts):
        unmet_assumptions.append(otherwise)
    return all(facts)


def _private(name: str) -> Any:
    try:
        return pkgutil.resolve_name(f"grpc.{name}")
    except (ImportError, AttributeError):
        return None


def _takes(function: Any, parameters: str) -> bool:
    """Whether its parameters begin with these."""
    try:
        return f"{' '.join(inspect.signature(function).parameters)} ".startswith(f"{parameters} ")
    except (TypeError, ValueError):
        return False


def _uses(function: str, names: str) -> bool:
    """Whether its code has attributes or variables of these names."""
    code = getattr(inspect.unwrap(_private(function)), "__code__", None)
    return code is not None and {*names.split()} <= {*code.co_names, *code.co_varnames, *code.co_cellvars}


# Classes. Libraries, and grpcio itself, test for the concrete ones, so ours derive from them and override
# every method. The fallbacks are the abstract ones.


class _FailedCall(grpc.RpcError, grpc.Call, grpc.Future):  # type: ignore[misc, type-arg]
    pass


_KNOWS_SYNC_CALLS = _assume(
    "sync calls are not of grpcio's own classes, and a signal may leave their locks held",
    _takes(_private("_channel:_RPCState"), "due initial_metadata trailing_metadata code details"),
    _uses("_channel:_RPCState.__init__", "condition debug_error_string"),
    _takes(_private("_channel:_InactiveRpcError"), "state"),
    _uses("_channel:_MultiThreadedRendezvous.__init__", "_state"),
)
Rendezvous: Any = _private("_channel:_MultiThreadedRendezvous") if _KNOWS_SYNC_CALLS else _FailedCall
InactiveRpcError: Any = _private("_channel:_InactiveRpcError") if _KNOWS_SYNC_CALLS else _FailedCall
_RpcState = _private("_channel:_RPCState") if _KNOWS_SYNC_CALLS else None

_KNOWS_AIO_CALLS = _assume(
    "aio calls are not of grpcio's own classes, and each cancelled hedge leaks about 1 KB",
    _takes(_private("aio._call:UnaryUnaryCall._cancel"), "self details"),
    _private("aio._call:UnaryStreamCall") is not None,
    _uses("aio._call:StreamUnaryCall.done_writing", "_done_writing"),
    _uses("aio._call:StreamStreamCall._done_writing", "_done_writing_flag"),
)
_aio_calls: Any = _private("aio._call") if _KNOWS_AIO_CALLS else grpc.aio
AioUnaryUnaryCall: Any = _aio_calls.UnaryUnaryCall
AioUnaryStreamCall: Any = _aio_calls.UnaryStreamCall
AioStreamUnaryCall: Any = _aio_calls.StreamUnaryCall
AioStreamStreamCall: Any = _aio_calls.StreamStreamCall

_CALL_SETTINGS = "flags method host deadline metadata credentials"
_CAN_RECEIVE_CALLS = _assume(
    "a blocking call that hedges or is shared may wait for a done-callback",
    _uses("_channel:_UnaryUnaryMultiCallable.future", "_managed_call"),
    _takes(
        (_private("_channel:_channel_managed_call_management") or bool)(None),
        f"{_CALL_SETTINGS} operations event_handler context _registered_call_handle",
    ),
    _takes(
        _private("_cython.cygrpc:Channel.segregated_call"),
        f"self {_CALL_SETTINGS} operationses_and_tags context registered_call_handle",
    ),
)
_UnaryMultiCallable = _private("_channel:_UnaryUnaryMultiCallable") if _CAN_RECEIVE_CALLS else None

_CHANNELS = _private("_channel:Channel"), _private("aio._channel:Channel")
_KNOWS_CHANNELS = _assume(
    "instrument() cannot be used, and callers share no responses",
    *(_takes(kind, "target options") for kind in _CHANNELS),
    _uses("aio._channel:Channel.__init__", "_loop _unary_unary_interceptors"),
)
_PLAIN_CHANNELS = _CHANNELS if _KNOWS_CHANNELS else ()
_INTERCEPTING_CHANNELS = {
    ("grpc._interceptor", "_Channel"),
    ("opentelemetry.instrumentation.grpc.grpcext._interceptor", "_InterceptorChannel"),
}


def state_of_ended_call(code: Code, details: str, headers: Any, trailers: Any) -> Any:
    """The `_state` that some libraries read from a sync call."""
    return _RpcState and _RpcState((), headers, trailers, code, details)


def as_blocking_error(error: BaseException) -> BaseException:
    """A blocking call raises another class of error than a future does."""
    return InactiveRpcError(error._state) if type(error) is Rendezvous else error  # type: ignore[attr-defined]


def debug_string_of(finished: Any) -> str | None:
    """A sync call's own method waits for ever if the call was ended on this side."""
    return getattr(getattr(finished, "_state", None), "debug_error_string", None)


def has_finished_writing(aio_call: Any) -> bool:
    return bool(getattr(aio_call, "_done_writing_flag", False))


def cancel_without_leak(aio_call: Any) -> None:
    """For a call that no caller is awaiting. The fallback is `cancel`.

    That also cancels the call's task, which then never frees about 1 KB (grpc/grpc#43360).
    """
    if type(aio_call) is AioUnaryUnaryCall:
        aio_call._cancel(CANCELLED_DETAILS)
    else:
        aio_call.cancel()


# Statuses. grpcio says who decided one only in its details, and a server may relay the same words from a call
# of its own. So a match also needs its code, and no sign that a peer answered. The fallback is HANDLER.

CANCELLED_DETAILS = "Locally cancelled by application!"
CLOSED_DETAILS = "Channel closed!"
# When an aio write fails because the server has ended the call, this is the call's status for a moment.
PLACEHOLDER_DETAILS = "Internal error from Core"
# Empty headers look just like a failure that has none, whose status follows within moments.
EMPTY_HEADERS_GRACE = 0.025

# Python's half of grpcio makes these up, and unlike a status from the wire they have no debug string.
_FROM_PYTHON = {
    (Code.INTERNAL, "Exception serializing request!"),
    (Code.INTERNAL, "Exception raised while intercepting the RPC"),
    (Code.UNKNOWN, "Exception iterating requests!"),
}
_OUR_SIDE = {
    Code.UNAVAILABLE: re.compile("Getting metadata from plugin failed|Illegal metadata"),
    Code.RESOURCE_EXHAUSTED: re.compile(
        r"(.{,30}[:(] ?)?(\w+ message larger than max|received \w* ?metadata size)", re.I
    ),
    Code.INTERNAL: re.compile("Invalid metadata$"),
    Code.CANCELLED: re.compile(CLOSED_DETAILS),
}
_NO_CONNECTION = re.compile(
    "failed to connect to all addresses|connections to all backends failing|empty address list"
    "|DNS resolution failed|errors resolving|name resolver"
)
_LOST_CONNECTION = re.compile(
    "Cancelling all calls|max connection age|Stream removed|Socket closed|Connection reset|recvmsg|GOAWAY"
)
_TRANSIENT_FAILURE = grpc.ChannelConnectivity.TRANSIENT_FAILURE.value[0]
_CAN_READ_STATE = _assume(
    "every replica counts as connected, and every call as sent",
    _uses("_channel:Channel.__init__", "_channel"),
    _takes(_private("_cython.cygrpc:Channel.check_connectivity_state"), "self try_to_connect"),
    _takes(_private("_cython.cygrpc:AioChannel.check_connectivity_state"), "self try_to_connect"),
)


def source_of(
    code: Code, details: str | None, debug: str | None, has_headers: bool, has_trailers: bool, channel: Any
) -> Source:
    details = details or ""
    # An upload's thread cancels the call before it sets the status, so grpcio's core may be first with it.
    if (code, details) in _FROM_PYTHON and not (has_trailers if code is Code.UNKNOWN else debug):
        return Source.OUR_SIDE
    if code is Code.UNAVAILABLE and not has_trailers and _LOST_CONNECTION.match(details):
        return Source.LOST_CONNECTION
    if has_headers or has_trailers:
        return Source.HANDLER
    if code in _OUR_SIDE and _OUR_SIDE[code].match(details):
        return Source.OUR_SIDE
    if code is Code.CANCELLED and details == "CANCELLED":
        return Source.SERVER_QUEUE
    # A server that is stopping may have relayed these words, so `classify` wants more for some calls.
    if code is Code.UNAVAILABLE and _NO_CONNECTION.match(details) and _is_disconnected(channel):
        return Source.NO_CONNECTION
    return Source.HANDLER


def says_closed(error: object) -> bool:
    """Whether this is what a sync channel raises for a call that starts once it is closed."""
    return type(error) is ValueError and str(error).startswith("Cannot invoke RPC")


def _is_disconnected(channel: Any) -> bool:
    try:
        return state_reader(channel)(False) == _TRANSIENT_FAILURE
    except (ValueError, grpc.aio.UsageError):  # It has been closed.
        return False


def state_reader(channel: Any) -> Callable[[bool], int]:
    """Reads a channel's state, which `subscribe` would spend a thread on. The fallback is always READY."""
    if _CAN_READ_STATE and (compiled := _compiled_channel(channel)) is not None:
        return compiled.check_connectivity_state  # type: ignore[no-any-return]
    return lambda try_to_connect: grpc.ChannelConnectivity.READY.value[0]


def _compiled_channel(channel: Any) -> Any:
    for _ in range(_DEEPEST):
        if hasattr(channel, "check_connectivity_state"):
            return channel
        channel = getattr(channel, "_channel", None)
    return None


_METADATA_KEY = re.compile(r"[a-z0-9_.-]+")


def may_reject_metadata(metadata: Any) -> bool:
    """grpc.aio would tell that only to whoever awaits the attempt, and would never end it."""
    try:
        for key, value in metadata:
            kind = _kind_of(key)
            if type(value) is not kind or (kind is str and not (value.isascii() and value.isprintable())):
                return True
    except (TypeError, ValueError):  # It is no pair, or its key is no string.
        return True
    return False


@lru_cache(maxsize=1024)
def _kind_of(key: str) -> Any:
    """The type of a metadata key's values. None for a key that is not valid, or that a caller may not set."""
    if key == KEY:
        return None
    return (bytes if key.endswith("-bin") else str) if _METADATA_KEY.fullmatch(key) else None


# Channels.

_DEEPEST = 64
_COMPILED_AIO_CHANNEL = _private("_cython.cygrpc:AioChannel")
_KNOWS_ADDRESSES = _assume(
    "channels that have no target share their breakers, whatever their addresses",
    _uses("_channel:Channel.__init__", "_target"),
    inspect.isdatadescriptor(_private("_cython.cygrpc:AioChannel.target")),
)
_assume(
    "health checks on aio channels pass through their interceptors",
    _uses("aio._channel:UnaryUnaryMultiCallable.__call__", "_interceptors"),
)


def loop_of(aio_channel: Any) -> Any:
    """The loop that a channel's calls run on. The fallback is None."""
    return getattr(aio_channel, "_loop", None)


def address_of(channel: Any) -> str | None:
    """The one that it was made with. The fallback is None."""
    for _ in range(_DEEPEST if _KNOWS_ADDRESSES else 0):
        fields = getattr(channel, "__dict__", {})
        if type(channel) is _COMPILED_AIO_CHANNEL or (type(channel) in _CHANNELS and "_target" in fields):
            return _text(fields.get("_target") or getattr(channel, "target", ""))
        if (channel := fields.get("_channel", fields.get("_inner"))) is None:
            break
    return None


def interceptors_on(channel: Any) -> list[object] | None:
    """Those that a unary call passes, all the way down. None if any layer is of an unknown kind."""
    found: list[object] = []
    for _ in range(_DEEPEST):
        kind, fields = type(channel), getattr(channel, "__dict__", {})
        if "unary_unary" in fields:
            return None  # Patched.
        if kind in _PLAIN_CHANNELS:
            own = fields.get(
                "_unary_unary_interceptors", None if isinstance(channel, grpc.aio.Channel) else ()
            )
            return None if own is None else [*found, *own]
        if (kind.__module__, kind.__name__) in _INTERCEPTING_CHANNELS:
            found.append(fields.get("_interceptor"))
            channel = fields.get("_channel")
        elif kind.__module__.startswith("resilience_grpc."):
            channel = fields.get("_inner")
        else:
            return None
    return None


def own_interceptors(aio_channel: Any) -> list[object] | None:
    """A plain aio channel's very list, to which Google's clients add later. None for any other channel."""
    fields = vars(aio_channel) if type(aio_channel) in _PLAIN_CHANNELS else {}
    return None if "unary_unary" in fields else fields.get("_unary_unary_interceptors")


class ChannelRequest(NamedTuple):
    """What a program has asked one of grpcio's factories for."""

    is_aio: bool
    address: str
    options: Sequence[tuple[str, Any]]
    # Makes that channel. Given an address and options, it uses those instead and keeps all the rest.
    dial: Callable[..., Any]


def wrap_new_channels(wrap: Callable[[ChannelRequest], Any]) -> bool:
    """From now on, grpcio's factories return what `wrap` does, unless that is None. The fallback is False.

    Python cannot take a `__new__` back off a class, so this is for good.
    """

    def new(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        def dial(*changed: Any) -> Any:
            (channel := object.__new__(kind)).__init__(*changed, *args[len(changed) :], **kwargs)
            return channel

        if kind not in _PLAIN_CHANNELS or len(args) < 2:
            return object.__new__(kind)
        choice = wrap(ChannelRequest(issubclass(kind, grpc.aio.Channel), _text(args[0]), args[1], dial))
        return object.__new__(kind) if choice is None else choice

    for kind in _PLAIN_CHANNELS:
        kind.__new__ = staticmethod(new)
    return _KNOWS_CHANNELS


def _text(address: object) -> str:
    return address.decode(errors="replace") if isinstance(address, bytes) else str(address)


def copy_interceptors(source: Any, aio_channel: Any) -> None:
    """Google's clients add theirs to a channel that exists. The fallback is to leave it as it is."""
    for name, interceptors in getattr(source, "__dict__", {}).items():
        if name.endswith("_interceptors") and hasattr(aio_channel, name):
            setattr(aio_channel, name, interceptors)


def without_interceptors(aio_multicallable: Any) -> Any:
    """The fallback is that its calls still pass through them."""
    if hasattr(aio_multicallable, "_interceptors"):
        aio_multicallable._interceptors = []
    return aio_multicallable


def independent_future(multicallable: Any, run: Callable[[Callable[[], object]], object]) -> Any:
    """A `future` whose reply is received by `run`, and not by the channel's one thread.

    That thread also runs done-callbacks, which a blocking call must not wait for. The fallback is `future`.
    """
    if not _is_plain_method(multicallable):
        return multicallable.future

    def start_call(*arguments: Any) -> Any:
        *settings, operations, handle_event, context, registered_handle = arguments
        batches = tuple((batch, None) for batch in operations)
        call = multicallable._channel.segregated_call(*settings, batches, context, registered_handle)
        run(lambda: handle_event(call.next_event()))
        return call

    independent = copy.copy(multicallable)
    independent._managed_call = start_call
    return independent.future


def begin_call(multicallable: Any, request: bytes, timeout: float) -> Callable[[], Any] | None:
    """Sends a unary call with no thread. The result waits for its response. The fallback is None."""
    if not _is_plain_method(multicallable):
        return None
    receivers: list[Callable[[], object]] = []
    future = independent_future(multicallable, receivers.append)(request, timeout=timeout)

    def receive() -> Any:
        receivers.pop()()
        return future.result()

    return receive


def _is_plain_method(multicallable: Any) -> bool:
    return type(multicallable) is _UnaryMultiCallable and hasattr(multicallable, "_managed_call")


# Locks. A signal handler that raises inside `Condition.__enter__` or `__exit__` leaves its thread holding the
# lock. That thread never notices, but our threads would wait for ever. The fallback is to risk it.


class _SignalSafeCondition(threading.Condition):
    # These run no Python code, and so no handler.
    __enter__ = property(attrgetter("_lock.__enter__"))
    __exit__ = property(attrgetter("_lock.__exit__"))


def protect_lock_of_channel(channel: Any) -> None:
    # The compiled classes show their fields to the collector alone.
    parts = gc.get_referents(_compiled_channel(channel))
    for field in gc.get_referents(*(part for part in parts if type(part).__name__ == "_ChannelState")):
        _protect(field)


def protect_lock_of_call(call: Any) -> None:
    if type(call) is Rendezvous:
        _protect(getattr(getattr(call, "_state", None), "condition", None))


def _protect(lock: object) -> None:
    if type(lock) is threading.Condition and hasattr(lock, "_lock"):
        lock.__class__ = _SignalSafeCondition


# Standard client interceptors. grpcio shows them nothing but a continuation, which holds the rest.

_KNOWS_CONTINUATIONS = _assume(
    "under the standard interceptors, futures block and callers share no responses",
    _uses("_interceptor:_UnaryUnaryMultiCallable.future", "continuation self"),
    _uses("_interceptor:_Channel.unary_unary", "_interceptor request_serializer response_deserializer"),
    _uses("aio._interceptor:InterceptedUnaryUnaryCall._run_interceptor", "interceptors _channel"),
)


class Continuation(NamedTuple):
    channel: Any
    interceptors: Sequence[object] | None  # Those further in. None if something there is unknown.
    serializer: Any
    deserializer: Any


def is_for_future(continuation: Callable[..., Any]) -> bool:
    """With the fallback, False, a future blocks and is still right."""
    return ".future." in getattr(continuation, "__qualname__", "")


def look_into(continuation: Callable[..., Any]) -> Continuation | None:
    if not _KNOWS_CONTINUATIONS:
        return None
    try:
        held = _variables_of(continuation)
        if "interceptors" not in held:
            held = _variables_of(held["self"]._thunk)
            held["interceptors"] = interceptors_on(held["self"]._channel)
        return Continuation(
            held["self"]._channel,
            held["interceptors"],
            held["request_serializer"],
            held["response_deserializer"],
        )
    except (AttributeError, KeyError, ValueError):
        return None


def _variables_of(function: Any) -> dict[str, Any]:
    arguments: tuple[Any, ...] = ()
    if isinstance(function, partial):
        function, arguments = function.func, function.args
    if inspect.ismethod(function):
        function, arguments = function.__func__, (function.__self__, *arguments)
    code, cells = function.__code__, function.__closure__ or ()
    enclosed = {name: cell.cell_contents for name, cell in zip(code.co_freevars, cells, strict=True)}
    return enclosed | dict(zip(code.co_varnames, arguments, strict=False))


# Servers.

_KNOWS_SUBMISSIONS = _assume(
    "a sync server's calls wait for a thread before any limit can refuse them",
    _uses("_server:_handle_unary_unary", "submit context run _unary_response_in_pool"),
    _takes(_private("_server:_unary_response_in_pool"), "rpc_event"),
    _private("_cython.cygrpc:CallDetails.deadline") is not None,
)
_SERVERS = _private("_server:_Server"), _private("aio._server:Server")
_KNOWS_SERVERS = _assume(
    "instrument(servers=True) cannot be used, and an interceptor in front of ours can erase its trailers",
    *(_takes(kind, "thread_pool generic_handlers interceptors") for kind in _SERVERS),
)


def context_of_rpc(submitted: Callable[..., Any]) -> Context | None:
    """A sync server submits the `run` method of the context in which its interceptors ran.

    With the fallback, None, a call is admitted by its worker thread, as under any other executor.
    """
    scope = getattr(submitted, "__self__", None)
    return scope if _KNOWS_SUBMISSIONS and isinstance(scope, Context) else None


def adjust_new_servers(adjust: Callable[[Any, Sequence[Any], Any], tuple[Sequence[Any], Any]]) -> bool:
    """From now on, sync and aio servers get the interceptors and the pool that `adjust` returns for theirs.

    The fallback is False, and they keep what they are given.
    """

    def hook(kind: Any) -> None:
        plain_init, signature = kind.__init__, inspect.signature(kind.__init__)

        @wraps(plain_init)
        def init(*args: Any, **kwargs: Any) -> None:
            bound = signature.bind(*args, **kwargs)
            given = bound.arguments
            interceptors = tuple(given["interceptors"] or ())
            given["interceptors"], given["thread_pool"] = adjust(args[0], interceptors, given["thread_pool"])
            plain_init(*bound.args, **bound.kwargs)

        kind.__init__ = init

    for kind in _SERVERS if _KNOWS_SERVERS else ():
        hook(kind)
    return _KNOWS_SERVERS


def time_remaining_of_rpc(arguments: tuple[Any, ...]) -> float | None:
    """From what a sync server submits, long before the handler's context can tell. The fallback is None."""
    try:
        return float(arguments[1].call_details.deadline - time.time())
    except (AttributeError, IndexError, TypeError):
        return None


def quick_refusal(refuse: Callable[..., Any]) -> Any:
    """A request-streaming handler runs without waiting for a message, whatever the method's shape."""
    return grpc.stream_unary_rpc_method_handler(refuse)
