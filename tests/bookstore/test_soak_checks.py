"""Each of the soak's checks passes what is right, and fails what is wrong or was never looked at."""

import asyncio
import itertools
import math
import mmap
import sys
from collections import Counter

import grpc
import pytest

from examples.bookstore.stubs.bookstore_pb2 import Label, LabelRequest
from examples.launcher.vitals import Vitals, read_resident_kib
from examples.launcher.witness import Arrival, Charge
from examples.soak import checks
from examples.soak.calls import RESUMED, plan_call
from examples.soak.control import CutShort, Leak, run_control
from examples.soak.patterns import Job, count
from examples.soak.policy_file import BREAKAGES, CHANGES, PolicyFile
from examples.soak.script import Report
from examples.soak.tally import Tally
from resilience_grpc import PolicyError, Resilience

AT_REST = Vitals(3, {}, reloads=1, failed_reloads=1, threads=5, tasks=5, objects=5, resident_kib=5)


def request(through, unsealed, sealed):
    above = [Arrival("1", f"/bookstore.{service}/Any", False) for service in through]
    flags = [False] * unsealed + [True] * sealed
    return above + [Arrival("1", "/bookstore.Inventory/GetStocks", flag) for flag in flags]


@pytest.mark.parametrize(
    ("through", "bound"), [((), 4), (("Storefront",), 7), (("Storefront", "Checkout"), 10)]
)
def test_the_attempt_bound_depends_on_the_path_and_on_lost_replies(through, bound):
    assert checks.attempts(request(through, 4, bound - 4), 4).holds
    assert not checks.attempts(request(through, 4, bound - 3), 4).holds
    assert not checks.attempts(request(through, 5, 0), 4).holds


def test_a_second_charge_is_a_breach():
    assert checks.charges([Charge("a"), Charge("b")]).holds
    assert not checks.charges([Charge("a"), Charge("b"), Charge("a")]).holds


@pytest.mark.parametrize(
    ("numbers", "is_cancelled", "holds"),
    [
        ("123", False, True),
        ("12", True, True),
        ("12", False, False),
        ("13", True, False),
        ("1223", False, False),
        ("1", True, False),
    ],
)
def test_a_gap_or_a_repeat_is_a_breach_and_so_is_no_resumption(numbers, is_cancelled, holds):
    call = next(call for n in itertools.count() if (call := plan_call(1, n)).method.name == RESUMED)
    tally = Tally(1)
    with tally.timing(call._replace(request=LabelRequest(last=3)), "aio", asyncio.CancelledError) as replies:
        replies += [Label(number=int(each), printer=int(each)) for each in numbers]
        if is_cancelled:
            raise asyncio.CancelledError
    assert checks.streams(tally.streams).holds == holds


def test_a_refusal_in_any_calm_stretch_is_a_breach():
    well = Counter(OK=9, NOT_FOUND=1)
    assert checks.calm([well, well]).holds
    assert not checks.calm([Counter(OK=9, RESOURCE_EXHAUSTED=1), well]).holds


def test_a_script_that_fails_or_loses_a_permit_is_a_breach():
    clean = Report(interrupted=1, orphaned=1)
    others = clean, clean._replace(permits_out=1), Report(failure="it hung")
    assert [checks.scripts(other.plus(clean)).holds for other in others] == [True, False, False]


SOUND_JOB = Job("any", True, arrivals=["Charge", "Record", *["Down"] * 4], endings={"Record": "ok"})


@pytest.mark.parametrize(
    ("arrivals", "endings", "breaches"),
    [
        ("Charge", {"Charge": "ok"}, ["Whole work"]),
        ("Charge", {"Charge": "failed"}, ["Whole work"]),
        ("Charge Record", {"Charge": "ok", "Record": "failed"}, ["Whole work"]),
        ("Lock", {"Lock": "overran", "Unlock": "failed"}, ["Whole work"]),
        ("Charge", {"Charge": "overran"}, []),
        ("Lock", {"Lock": "ok", "Unlock": "overran"}, []),
        ("", {"Charge": "failed"}, []),
        ("Down " * 5, {}, ["Fan-out"]),
        ("Charge Charge Record", {"Charge": "ok", "Record": "ok"}, ["Run once"]),
    ],
)
def test_half_done_work_too_many_attempts_and_a_second_write_are_breaches(arrivals, endings, breaches):
    figures = count([SOUND_JOB, Job("any", arrivals=arrivals.split(), endings=endings)])
    assert [finding.subject for finding in checks.patterns(figures) if not finding.holds] == breaches


def test_patterns_that_crash_or_hang_are_a_breach():
    assert not all(finding.holds for finding in checks.patterns(count([SOUND_JOB]), "it hung"))


@pytest.mark.parametrize(
    ("deadline", "code", "ending"),
    [
        (math.inf, grpc.StatusCode.DEADLINE_EXCEEDED, "overran"),
        (-math.inf, grpc.StatusCode.DEADLINE_EXCEEDED, "failed"),
        (math.inf, grpc.StatusCode.CANCELLED, "failed"),
    ],
)
def test_only_a_write_that_began_in_time_and_timed_out_is_excused(deadline, code, ending):
    job = Job("any", deadline=deadline)
    with pytest.raises(grpc.RpcError), job.calling("Record"):
        raise grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata())
    assert job.endings == {"Record": ending}


def test_a_permit_out_at_any_rest_is_a_breach():
    clean, leaky = {"a": AT_REST}, {"a": AT_REST._replace(permits_out={"load shedding": 1})}
    rests = [(clean, clean), (clean, leaky), (leaky, clean)]
    assert [checks.permits(*each).holds for each in rests] == [True, False, False]


@pytest.mark.parametrize("bare", [Leak(), Leak(calls=20_000, kib=24_000)])
@pytest.mark.parametrize("name", [checks.CALLERS, "checkout"])
@pytest.mark.parametrize(("vital", "allowed"), checks.ALLOWED_GROWTH.items())
def test_growth_past_its_allowance_is_a_breach(vital, allowed, name, bare):
    def breaches(growth):
        middle = dict.fromkeys([checks.CALLERS, "checkout"], AT_REST)
        end = middle | {name: AT_REST._replace(**{vital: getattr(AT_REST, vital) + growth})}
        return sum(not finding.holds for finding in checks.flatness(middle, end, list(middle), bare))

    if (name, vital) == (checks.CALLERS, "resident_kib"):
        allowed += bare.kib
    assert (breaches(allowed), breaches(allowed + 1)) == (0, 1)


def test_only_aio_calls_that_were_cancelled_or_timed_out_count_for_the_control():
    call = next(call for n in itertools.count() if (call := plan_call(1, n)).method.name == RESUMED)
    codes = grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE
    errors = [grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata()) for code in codes]
    tally = Tally(1)
    for style, error in itertools.product(("aio stream", "sync stream"), (asyncio.CancelledError, *errors)):
        with tally.timing(call, style, asyncio.CancelledError):
            raise error
    assert tally.cut_short == {CutShort("unary_stream", True): 1, CutShort("unary_stream", False): 1}


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
def test_the_control_does_not_excuse_a_real_leak():
    shapes = "unary_unary", "unary_stream", "stream_unary", "stream_stream"
    bare = run_control(Counter({CutShort(*kind): 200 for kind in itertools.product(shapes, (True, False))}))
    assert (bare.calls, bare.failure) == (1600, "")

    middle = {checks.CALLERS: AT_REST._replace(resident_kib=read_resident_kib())}
    with mmap.mmap(-1, 24 * 2**20) as leaked:  # Fresh pages, whatever the allocator has to spare.
        leaked[:: mmap.PAGESIZE] = b"x" * (len(leaked) // mmap.PAGESIZE)
        end = {checks.CALLERS: AT_REST._replace(resident_kib=read_resident_kib())}
    findings = checks.flatness(middle, end, list(middle), bare)
    assert [finding.subject for finding in findings if not finding.holds] == ["Resident KiB"]


def test_a_late_a_stuck_and_a_crashed_call_are_breaches():
    tally = Tally(seed=1)
    with tally.timing(tally.next_call()._replace(timeout=3600), "sync", asyncio.CancelledError):
        assert not checks.calls_end(tally, 0).holds
    assert checks.calls_end(tally, 1).holds and checks.deadlines(tally, 0.5).holds

    with tally.timing(tally.next_call()._replace(timeout=-1), "sync", asyncio.CancelledError):
        raise KeyError
    assert not checks.calls_end(tally, 1).holds and not checks.deadlines(tally, 0.5).holds


def test_a_soak_in_which_nothing_happened_proves_nothing():
    idle = {"a": AT_REST._replace(limits=0, reloads=0)}
    findings = [
        checks.calls_end(Tally(1), 1),
        checks.deadlines(Tally(1), 1),
        checks.attempts(request((), 1, 0), 4),
        checks.charges([]),
        checks.calm([]),
        checks.scripts(Report()),
        *checks.patterns(count([Job("idle")])),
        checks.permits(idle),
        checks.reloads(idle),
    ]
    assert [finding.subject for finding in findings if finding.holds] == []


def test_the_seed_chooses_the_calls():
    first, again, other = ([plan_call(seed, number) for number in range(50)] for seed in (1, 1, 2))
    assert first == again != other


def test_the_good_policies_all_load_and_the_broken_ones_do_not(tmp_path):
    policy, texts = PolicyFile(tmp_path / "policy.yaml"), set()
    for change in (None, *CHANGES):
        policy.write_good(change)
        Resilience.from_file(policy.path, allow_faults=True).close()
        texts.add(policy.path.read_text())
    assert len(texts) == 1 + len(CHANGES)
    for text in BREAKAGES:
        policy.write(text)
        with pytest.raises(PolicyError):
            Resilience.from_file(policy.path)
