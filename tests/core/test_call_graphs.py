"""Whole graphs of services, each running the real core."""

import functools
import random
from dataclasses import dataclass, field

import pytest
from grpc import StatusCode

from tests.support.policies import load_text
from tests.support.virtual import Clock, Node

OK, UNAVAILABLE = StatusCode.OK, StatusCode.UNAVAILABLE


@functools.cache
def policy(settings):
    return load_text(f"version: 1\nclient: {{defaults: {{idempotent: true, {settings}}}}}")


@dataclass
class Service:
    node: Node
    chance: random.Random
    attempts: int = 1
    hedges: bool = False
    children: list = field(default_factory=list)
    in_parallel: bool = False
    swallows_errors: bool = False
    failure_rate: float = 0
    loss_rate: float = 0
    fails_first: bool = False
    runs: int = 0
    count_was_lost: bool = False  # On the hop into this service.

    def serve(self, sent):
        self.runs += 1
        inbound = self.node.receive(sent.metadata)
        waiting, answered = list(self.children), []

        def reply(failed):
            if answered:
                return
            answered.append(True)
            if self.chance.random() < self.loss_rate:
                self.count_was_lost = True
                sent.answer(UNAVAILABLE, after=0.001)
            else:
                sent.answer(UNAVAILABLE if failed else OK, inbound.trailers((), failed), after=0.001)

        def fails():
            return self.chance.random() < self.failure_rate

        def ask(child):
            self.node.start(child.serve, within=inbound, on_end=lambda call: heard(child, call))

        def heard(child, call):
            waiting[:] = [each for each in waiting if each is not child]
            if call.code is not OK and not self.swallows_errors:
                # Calls left running can no longer report their count.
                self.count_was_lost |= self.in_parallel and bool(waiting)
                reply(True)
            elif not waiting:
                reply(not self.fails_first and fails())
            elif not self.in_parallel:
                ask(waiting[0])

        if self.fails_first and fails():
            reply(True)
        elif not waiting:
            reply(not self.fails_first and fails())
        else:
            for child in self.children if self.in_parallel else self.children[:1]:
                ask(child)


def random_tree(chance, clock, depth, lossy):
    attempts, hedges = chance.randint(1, 5), lossy and chance.random() < 0.15
    repeats = f"{'hedge' if hedges else 'retry'}: {{max_attempts: {attempts}{', after: 3ms' * hedges}}}"
    return Service(
        Node(policy(f"retry_budget: off, {repeats}"), clock, chance.random),
        chance,
        attempts,
        hedges,
        [
            random_tree(chance, clock, depth - 1, lossy)
            for _ in range(chance.choice([1, 1, 2, 3]) if depth else 0)
        ],
        in_parallel=lossy and chance.random() < 0.3,
        swallows_errors=chance.random() < 0.2,
        failure_rate=chance.choice([0, 0.3, 0.7] if depth else [0.3, 0.7, 1]),
        loss_rate=chance.choice([0, 0.5, 1]) if lossy else 0,
        fails_first=chance.random() < 0.3,
    )


def call_sites(service, largest=1, lossy_hops=0):
    """Each callee, with A and L for the path to it."""
    largest = max(largest, service.attempts)
    for child in service.children:
        yield child, largest, lossy_hops
        yield from call_sites(child, largest, lossy_hops + (child.count_was_lost or service.hedges))


@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize("trees", [200, pytest.param(600, marks=pytest.mark.thorough)])
def test_no_call_site_runs_more_than_the_bound(lossy, trees):
    reached = set()
    for seed in range(trees):
        chance, clock = random.Random(seed), Clock()
        root = random_tree(chance, clock, chance.randint(2, 5), lossy)
        for child in root.children:
            root.node.start(child.serve)
        clock.run()
        for site, a, lost in call_sites(root):
            bound = a + (a - 1) * lost
            assert site.runs <= bound, f"seed {seed}"
            if site.runs == bound and a > 2:
                reached.add(lost)
    # The bound is met exactly, so a looser protocol would break it.
    assert reached >= ({0, 1, 2} if lossy else {0})


def share_that_fails(settings, requests):
    chance, clock = random.Random(5), Clock()
    chain = []
    for _ in range(5):
        node = Node(policy(settings), clock, chance.random)
        chain = [Service(node, chance, children=chain, failure_rate=0.01, fails_first=True)]
    caller, codes = Node(policy(settings), clock, chance.random), []
    for _ in range(requests):
        caller.start(chain[0].serve, on_end=lambda call: codes.append(call.code))
        clock.run(0.01)
    clock.run()
    return 1 - codes.count(OK) / requests


@pytest.mark.thorough
def test_retries_still_hide_independent_failures_in_a_five_layer_chain():
    assert share_that_fails("retry: off", 5000) == pytest.approx(0.049, abs=0.008)
    assert share_that_fails("retry: {max_attempts: 3}", 20_000) < 0.0005
