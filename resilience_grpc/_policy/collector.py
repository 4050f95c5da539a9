"""Holds off the cycle collector while a policy is built.

A policy is many small objects that all survive. Building one of 5,000 methods would set off about five full
collections, each of which stops every thread to walk the application's whole heap, and frees nothing of ours.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pausers: set[object] = set()


@contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():  # By the application, or by another load, which will turn it back on.
        yield
        return
    _pausers.add(pauser := object())
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausers.discard(pauser)


def _resume_in_child() -> None:
    # The thread that was loading is not in the child.
    if _pausers:
        _pausers.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
