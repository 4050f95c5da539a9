"""Runs a blocking call on the caller's own thread: the short, fast path."""

import threading
from time import monotonic
from typing import Any

import grpc

from ..._core.client.attempt import SUCCESS, Attempt
from ..._core.client.call import ClientCall
from ..._core.client.replay import ReplayLog
from ..._core.refusals import Refusal
from ..._runtime.waiting import wait_on_thread
from ..endpoint import Send
from ..errors import SyncRejected
from .replies import reply_of


def run_blocking(call: ClientCall, send: Send, with_call: bool, replay: ReplayLog | None = None) -> Any:
    """Returns what `send` returned: a response, or `with_call` a pair of it and its `grpc.Call`."""
    last_error = None
    now = call.started_at
    try:
        while True:
            step = call.begin(now)
            if call.journal is not None:
                call.journal.publish()
            if isinstance(step, Attempt):
                try:
                    result = send(step)
                except grpc.RpcError as error:
                    if not isinstance(error, grpc.Call):
                        raise
                    now = monotonic()
                    reply = reply_of(error, read_headers=call.plan.streaming)
                    delay = call.finish(step, reply, now, replay is None or replay.rewind())
                    if delay is None:
                        raise
                    last_error = error
                except ValueError:
                    # The channel was closed during the backoff. The caller is owed the last real error.
                    if last_error is None:
                        raise
                    raise last_error from None
                else:
                    now = monotonic()
                    call.finish(step, reply_of(result[1]) if with_call else SUCCESS, now)
                    return result
                _interruption(call).wait(delay)
            elif isinstance(step, Refusal):
                raise last_error or SyncRejected(step)
            else:
                wait_on_thread(step, _interruption(call))
            now = monotonic()
    finally:
        call.close(now if call.settled else monotonic())
        if replay is not None:
            replay.commit()
        if call.journal is not None:
            call.journal.publish()
        last_error = None  # Its traceback holds this frame.


def _interruption(call: ClientCall) -> threading.Event:
    """An event that is set if the request being served is cancelled."""
    event = threading.Event()
    call.interrupt = event.set
    if call.is_unwanted:
        event.set()
    return event
