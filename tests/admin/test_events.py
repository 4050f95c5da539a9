from tests.support.dashboard import SINKS_AFTER, Board, breaker, sighting, view
from tests.support.readings import method, replica


class Watch:
    def __init__(self, *first):
        self._board, self._now, self._told = Board(), 0.0, -1
        self.at_first = self.next(*first, after=0)

    def next(self, *processes, after=SINKS_AFTER + 1):
        """Each process is the options of a sighting. Returns the new events, oldest first."""
        self._now += after
        fleet = [
            sighting(
                str(index),
                *each.get("methods", ()),
                at=self._now,
                name="web",
                **{k: v for k, v in each.items() if k != "methods"},
            )
            for index, each in enumerate(processes)
        ]
        events = [
            each
            for each in view(*fleet, now=self._now, board=self._board)["events"]
            if each["number"] > self._told
        ]
        self._told = max([self._told, *(each["number"] for each in events)])
        return [
            each["text"] + (f" x{each['processes']}" if each["processes"] > 1 else "")
            for each in reversed(events)
        ]


def guarded(*state):
    return {"methods": [method(breaker=breaker(*state))]}


def test_a_breaker_that_opens_in_many_processes_is_one_event_and_its_probes_are_none():
    watch = Watch(*[guarded("closed")] * 3)
    assert watch.at_first == []
    assert watch.next(*[guarded("open")] * 3) == ["breaker opened x3"]
    assert watch.next(*[guarded("half_open")] * 3) == watch.next(*[guarded("open")] * 3) == []
    assert watch.next(guarded("open", "operator"), guarded("open"), guarded("closed")) == [
        "breaker closed",
        "breaker held open by an operator",
    ]


def test_what_was_wrong_from_the_start_is_not_dated_now():
    assert Watch(guarded("open")).at_first == ["breaker opened before the dashboard started"]


def test_a_circuit_that_fails_in_one_way_and_then_another_recovers_once():
    watch = Watch({})
    looks = {"stuck": 9}, {"counts": {"timeout": 9}}, {"counts": {"success": 9}}
    assert [watch.next({"methods": [method(**each)]}) for each in looks] == [
        ["stuck"],
        ["failing"],
        ["recovered"],
    ]


def test_a_process_that_dies_with_its_breaker_open_has_not_recovered():
    watch = Watch(guarded("open"))
    assert watch.next(guarded("open") | {"problem": "gone"}) == ["process lost"]
    assert watch.next() == ["process left"]


def test_the_life_of_a_process():
    watch = Watch()
    looks = [
        ({}, "process joined"),
        ({"process": "new"}, "process restarted"),
        ({"failed_reloads": 1}, "policy failed to reload"),
        ({"reloads": 1}, "policy reloaded"),
        ({"replicas": (replica("r:1", "ejected"),)}, "replica r:1 ejected"),
        ({"replicas": (replica("r:1"),)}, "replica r:1 no longer ejected"),
        ({"shed_calls": 5}, "shedding load"),
        ({}, "stopped shedding load"),
        ({"methods": [method(counts={"faults": 1})]}, "faults injected"),
    ]
    process = {}
    for change, text in looks:
        process |= change
        assert watch.next(process, after=11) == [text]
