"""Whether a replica is worse than its peers. When all are equally bad, none is.

- It is **failing** if it has not answered since its last failure, and it fails several times as often as
  the peers that are not.
- It is **slow** if its last two attempts were, by a margin over the median replica's.
- Either way it *lags*. It then gets one probe now and then, and one good result ends that. Each relapse is a
  strike, which makes probes rarer, and a run of good results clears the strikes.
- It is **ejected** after a run of failures that chance cannot explain, at its peers' failure rate.
"""

import math
from collections.abc import Sequence
from statistics import median_low

from ..._policy.schema import Eject
from .baseline import SAME
from .replica import Replica

FORGIVEN_AFTER = 20  # Good results in a row.
_TIMES_AS_OFTEN = 3.0
_FIRST_GAP, _GAP_GROWTH = 10, 6  # In calls to its peers.
_LONGEST_GAP = 10.0  # In seconds.
_MOST_STRIKES = 6
_HANDICAP_PER_STRIKE = 4.0
_REFUSAL_WEIGHS_FOR, _RUN_OF_REFUSALS = 1.0, 3
_BY_CHANCE = 1e-6
_TELLING_RUN = 5  # A policy may eject sooner, but only next to peers so sound that this many would tell.


def compare(present: Sequence[Replica], latest: Replica, minds_latency: bool) -> list[Replica]:
    """Finds anew which of them lag, after news of `latest`. Returns those that have just begun to."""
    were_sound = [each for each in present if not each.is_lagging]
    median_slowness = median_low(each.slowness for each in present)
    for replica in sorted(present, key=lambda each: each is not latest):
        was_failing = replica.is_failing
        replica.is_slow = minds_latency and replica.slowness - median_slowness > SAME
        replica.is_failing = replica.is_suspect and _fails_more(replica, present)
        if was_failing and not replica.is_failing and replica is not latest:
            replica.strikes = 0  # Its peers are no better, so the fault was not its own.
    return [each for each in were_sound if each.is_lagging]


def strike(replica: Replica, picks: int, eject: Eject | None, now: float) -> None:
    """For a replica that has begun to lag, or whose probe has shown that it still does."""
    # A run of failures is followed up quickly, to see whether it calls for ejection.
    is_run = (
        eject is not None and replica.strikes and 1 < replica.failures_in_a_row < eject.consecutive_failures
    )
    if not is_run:
        replica.strikes = min(_MOST_STRIKES, replica.strikes + 1)
    replica.probe_at_pick = picks + _FIRST_GAP * (1 if is_run else _GAP_GROWTH ** (replica.strikes - 1))
    replica.probe_at = now + _LONGEST_GAP


def is_due_a_probe(replica: Replica, picks: int, now: float) -> bool:
    return replica.probe is None and (picks >= replica.probe_at_pick or now >= replica.probe_at)


def handicap(replica: Replica) -> float:
    """How many times less loaded than a sound peer a lagging replica must be, to be chosen over it."""
    return _HANDICAP_PER_STRIKE**replica.strikes if replica.is_failing else math.exp(replica.slowness)


def penalty_for_refusal(replica: Replica, sound: Sequence[Replica], is_stream: bool) -> tuple[int, float]:
    """As how many attempts in flight it counts, and for at least how long.

    When all are refusing, what is really in flight is the best guide to a free slot. One that alone refuses
    everything must look busier than its peers, however long their calls last.
    """
    if replica.refusal_rate <= _TIMES_AS_OFTEN * min((each.refusal_rate for each in sound), default=0):
        return 1, 0.0
    peers = sound if replica.refusals_in_a_row >= _RUN_OF_REFUSALS else ()
    return 1 + max((each.load(is_stream) - each.penalty for each in peers), default=0), _REFUSAL_WEIGHS_FOR


def has_room_to_eject(replicas: Sequence[Replica], eject: Eject, now: float) -> bool:
    return sum(now < each.ejected_until for each in replicas) + 1 <= eject.max_share * len(replicas)


def deserves_ejection(replica: Replica, present: Sequence[Replica], eject: Eject) -> bool:
    run, rate = replica.failures_in_a_row, _peers_failure_rate(replica, present)
    if replica not in present or rate is None:
        return False
    return run >= eject.consecutive_failures and rate ** max(run, _TELLING_RUN) < _BY_CHANCE


def eject_for_a_while(replica: Replica, eject: Eject, now: float) -> None:
    is_relapse = now < replica.ejected_until + eject.max_for
    replica.ejected_for = min(eject.max_for, 2 * replica.ejected_for) if is_relapse else eject.duration
    replica.ejected_until = replica.reached_at = replica.probe_at = now + replica.ejected_for
    replica.ejections += 1


def _fails_more(replica: Replica, present: Sequence[Replica]) -> bool:
    if not any(each is not replica and not each.is_failing for each in present):
        return False
    rate = replica.recent_failures / replica.recent_attempts
    peers_rate = _peers_failure_rate(replica, present) or 0.0
    return rate > _TIMES_AS_OFTEN * peers_rate or peers_rate**replica.failures_in_a_row < _BY_CHANCE


def _peers_failure_rate(replica: Replica, present: Sequence[Replica]) -> float | None:
    peers = [each for each in present if each is not replica and not each.is_failing]
    attempts = sum(each.recent_attempts for each in peers)
    return sum(each.recent_failures for each in peers) / attempts if attempts else None
