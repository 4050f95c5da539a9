"""When a client asks whether a server has room beside its health watch."""

import pytest

from tests.support.replicas import Line, Replica, Room


@pytest.fixture
def replica():
    replica = Replica("a", Line())
    replica.latency = 0.3
    return replica


def probes(room, replica, start, end, before_each_look=lambda: None):
    """The times of the probes to a server that has room."""
    times = []
    for tenth in range(round(start * 10), round(end * 10)):
        before_each_look()
        if room.claim_probe(replica, tenth / 10) is not None:
            room.hear(True, tenth / 10)
            times.append(tenth / 10)
    return times


def settled(replica):
    """The next routine probe is due at 110 s."""
    probes(room := Room(), replica, 0, 80)
    probes(room, replica, 100, 100.1)
    return room


def test_an_idle_client_probes_at_once_and_then_at_growing_intervals(replica):
    expected = [0, 0.3, 1.2, 3.9, 12, 22, 32]
    assert probes(Room(), replica, 0, 40) == pytest.approx(expected, abs=0.5)


def test_a_new_watch_is_probed_at_once(replica):
    room = settled(replica)
    room.begin_watch()
    assert probes(room, replica, 100, 100.1) == [100]


def test_calls_that_end_in_their_usual_time_cause_no_probe(replica):
    def replace_the_call():
        replica.calls = {object()}

    assert probes(settled(replica), replica, 100, 109, replace_the_call) == []


def test_a_long_stream_causes_no_probe(replica):
    room = settled(replica)
    replica.streams.add(object())
    assert probes(room, replica, 100, 109) == []


def test_a_late_call_causes_a_burst_of_probes_and_then_one_in_five_seconds(replica):
    room = settled(replica)
    replica.calls.add(object())
    expected = [100.5 + n / 10 for n in range(10)] + [105.5]
    assert probes(room, replica, 100, 109) == pytest.approx(expected)


def test_it_is_alert_only_while_the_watch_is_new_or_the_replica_is_in_use(replica):
    assert Room().is_alert(0)
    room = settled(replica)
    assert not room.is_alert(100)
    replica.attempts += 1
    probes(room, replica, 101, 104)
    assert room.is_alert(105) and not room.is_alert(107)


def test_one_probe_is_out_at_a_time(replica):
    room = Room()
    assert room.claim_probe(replica, 0) and not room.claim_probe(replica, 10)


def test_a_distant_server_gets_longer_to_answer_and_a_slow_answer_does_not_make_it_distant(replica):
    room = Room()
    room.count_round_trip(0.2)
    room.count_round_trip(0.7)
    assert room.claim_probe(replica, 0) == pytest.approx(0.7)


def test_each_unanswered_probe_earns_a_longer_rest():
    room, now = Room(), 0
    room.hear(True, now)
    assert not room.is_lacking(now)
    for rest in (60, 180, 540):
        room.hear(False, now)
        now += rest
        assert room.is_lacking(now - 1) and not room.is_lacking(now)
