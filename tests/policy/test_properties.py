import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resilience_grpc import PolicyError
from tests.support.policies import PolicyFile, fields_of, load_text, values

SOUND = """version: 1
x-quick: &quick {timeout: 1s, idempotent: true}
client:
  services:
    a.B:
      <<: *quick
      methods: {C: {retry: {codes: [ABORTED, 4]}, fallback: {response: {title: "none"}}}}
"""
SCALARS = [
    None,
    True,
    False,
    0,
    1,
    3,
    0.5,
    -1,
    "",
    "5ms",
    "2s",
    "10%",
    "service",
    "p95",
    "adaptive",
    [],
    {},
    [[1]],
]


def anything_shaped_like(model, choose):
    """Real keys, so that the input gets past the first check, with values of every kind."""
    written = {}
    for key in choose.sample(list(fields_of(model)), k=min(3, len(fields_of(model)))):
        nesting = fields_of(model)[key]
        if nesting and choose.random() < 0.9:
            section = anything_shaped_like(nesting.model, choose)
            written[key] = {"a": section} if nesting.by_name else section
        else:
            written[key] = choose.choice(SCALARS)
    return written


def assert_loads_or_names_a_place(source):
    try:
        assert load_text(source).file.version == 1
    except PolicyError as error:
        assert error.problems
        assert all(
            each.line >= 1 and each.column >= 1 and each.message.isprintable() for each in error.problems
        )


@given(st.binary() | st.text(st.characters(exclude_categories=())))
def test_any_input_gives_a_policy_or_a_policy_error(source):
    assert_loads_or_names_a_place(source)


@settings(max_examples=200)
@given(st.integers(0, len(SOUND)), st.integers(0, 6), st.text(" \t\n\xa0:,-?[]{}&*!|>'\"#%<\\0a", max_size=3))
def test_a_slip_of_the_hand_gives_a_policy_or_a_policy_error(at, deleted, typed):
    assert_loads_or_names_a_place(SOUND[:at] + typed + SOUND[at + deleted :])


@settings(max_examples=200)
@given(st.randoms(use_true_random=True))
def test_any_value_for_any_key_gives_a_policy_or_a_policy_error(choose):
    assert_loads_or_names_a_place(json.dumps(anything_shaped_like(PolicyFile, choose) | {"version": 1}))


@given(st.floats(1e-5, 3e7))
def test_a_duration_reads_back_as_it_was_written(seconds):
    assert values.duration(values.format_duration(seconds, digits=12)) == pytest.approx(seconds, rel=1e-11)


@given(
    st.lists(
        st.tuples(st.integers(0, 99), st.sampled_from(sorted(values.SECONDS_IN))), min_size=1, max_size=3
    ),
    st.sampled_from(["", " ", "\xa0"]),
    st.sampled_from([str.lower, str.upper, str.title]),
)
def test_the_parts_of_a_duration_add_up_in_any_case_and_spacing(parts, space, case):
    text = case(space.join(f"{amount}{space}{unit}" for amount, unit in parts))
    seconds = sum(amount * values.SECONDS_IN[unit] for amount, unit in parts)
    assert values.duration_or_zero(text) == pytest.approx(seconds)


@given(st.text("0123456789.,e+- msh", max_size=8))
def test_a_duration_is_positive_and_finite_or_refused_by_name(text):
    try:
        assert 0 < values.duration(text) <= 365 * 86400
    except ValueError as error:
        assert repr(text) in str(error)
