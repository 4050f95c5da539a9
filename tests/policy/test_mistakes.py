import pickle

import pytest

from resilience_grpc import PolicyError, Resilience
from tests.support.policies import MAX_BYTES


def mistakes(text):
    with pytest.raises(PolicyError) as raised:
        Resilience.from_yaml(text)
    return str(raised.value).splitlines()


def in_defaults(settings, side="client"):
    return mistakes(f"version: 1\n{side}:\n  defaults: {{{settings}}}")


def test_every_mistake_is_reported_with_its_file_line_and_column(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(
        "version: 1\n"
        "client:\n"
        "  defaults:\n"
        "    timeout: 5\n"
        "    retyr: {}\n"
        "    retry: {codes: [ABORTED, UNAVALABLE], backoff: {initial: 2s}}\n"
        "    timeout: 1s\n"
    )
    with pytest.raises(PolicyError) as raised:
        Resilience.from_file(file)
    assert str(raised.value).splitlines() == [
        f"{file}:4:14: timeout: '5' needs a unit: write a duration such as 250ms, 1.5s or 1m30s",
        f"{file}:5:5: unknown key 'retyr'; did you mean 'retry'?",
        f"{file}:6:30: codes: unknown status code 'UNAVALABLE'; did you mean 'UNAVAILABLE'?",
        f"{file}:6:53: retry.backoff.initial (2s) is longer than retry.backoff.max (1s)",
        f"{file}:7:5: duplicate key 'timeout'; it is also on line 4",
    ]
    assert pickle.loads(pickle.dumps(raised.value)).problems == raised.value.problems


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("timeout: 0s", "above zero"),
        ("timeout: -1s", "expected a duration"),
        ("timeout: '1,5s'", "expected a duration"),
        ("timeout: 1e999s", "365 days"),
        ("timeout: [1s]", "not a list"),
        ("timeout: ", "not nothing"),
        ("retry: ", "{} for the defaults, or off"),
        ("retry: 3", "{} for the defaults, or off"),
        ("retry: {maxAttempts: 3}", "did you mean 'max_attempts'"),
        ("retry: {max_attempts: 0}", "from 1 to 100"),
        ("retry: {max_attempts: 2.5}", "whole number"),
        ("retry: {codes: [OK]}", "OK is not an error"),
        ("retry: {codes: [17]}", "unknown status code"),
        ("retry: {codes: {a: b}}", "expected a list"),
        ("retry: {backoff: off}", "expected a mapping"),
        ("max_attempts: 3", "under 'retry'"),
        ("circuit_breaker: {failure_rate: 50}", "ambiguous"),
        ("circuit_breaker: {failure_rate: 150%}", "to 100%"),
        ("circuit_breaker: {per: servce}", "did you mean 'service'"),
        ("concurrency: {limit: '1.000'}", "whole number"),
        ("idempotent: maybe", "true or false"),
        ("idempotent: true, hedge: {after: p100}", "percentile"),
        ("Timeout: 1s, timeout: 2s", "duplicate key"),
        ("timeout: !!python/name:os.system 1s", "tag"),
        ("<<: 3", "merges a mapping"),
        ("idempotent: true, retry: {}, hedge: {}", "cannot both"),
        ("hedge: {}", "needs 'idempotent: true'"),
        ("idempotent: false, retry: {attempt_timeout: 1s}", "needs 'idempotent: true'"),
        ("idempotent: true, timeout: 1s, retry: {attempt_timeout: 2s}", "longer than timeout"),
        ("idempotent: true, timeout: 1s, hedge: {after: 2s}", "longer than timeout"),
        ("circuit_breaker: {open_for: 9s, max_open_for: 1s}", "longer than"),
        ("circuit_breaker: {failure_rate: off}", "can never open"),
        ("concurrency: {}", "needs a limit"),
        ("concurrency: {limit: 1, max_queue: 5}", "without max_wait"),
        # One mistake must not bring a false second one with it.
        ("idempotnt: true, hedge: {}", "did you mean 'idempotent'"),
        ("concurrency: {limit: many}", "whole number"),
        ("retry: {backoff: {initial: 2s, max: 5}}", "needs a unit"),
    ],
)
def test_a_mistake_is_reported_once_with_its_cause(settings, cause):
    [message] = in_defaults(settings)
    assert cause in message
    assert message.startswith("<policy>:3:")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("# only a comment\n", "empty"),
        ("- version", "not a list"),
        ("client: {}", "'version: 1' is missing"),
        ("version: 2", "reads version 1"),
        ("verson: 1", "did you mean 'version'"),
        ("version: 1\n---\nversion: 1", "second YAML document"),
        ("version: 1\nclient:\n\tdefaults: {}", ":3:1: invalid YAML"),
        ("version: 1\nclient: {defaults: {", "invalid YAML"),
        ("version:\xa01\nclient: {}", "line 1 has a no-break space"),
        ("version: 1\nclient:\n\xa0\xa0mode: observe", "indented with a no-break"),
        ("```yaml\nversion: 1\n```", "``` fence"),
        ("version: 1\nclient: *nowhere", "no anchor"),
        ("version: 1\nclient: {services: {*: {}}}", "put quotes around"),
        ("version: 1\nclient: &loop {defaults: *loop}", "no anchor"),
        ("version: 1\n[a]: b", "a key must be text"),
        ("version: 1\nclient: {timeout: 1s}", "under 'defaults'"),
        ("version: 1\nclient: {services: [a.B]}", "expected a mapping"),
        ("version: 1\nclient: {services: {a.B: 3}}", "expected a mapping"),
        ("version: 1\nclient: {services: {a.B/C: {}}}", "not a service name"),
        ("version: 1\nclient: {services: {a.B: {methods: {'*': {}}}}}", "not a method name"),
        ("version: 1\nserver: {defaults: {retry: {}}}", "unknown key 'retry'"),
        ("version: 1\n# caf\xe9 au lait\n".encode("cp1252"), "save the file as UTF-8"),
        ("version: 1\n\ud800", ":2:"),
    ],
)
def test_a_file_of_the_wrong_form_says_why(text, cause):
    [message] = mistakes(text)
    assert cause in message


def test_an_inherited_contradiction_is_reported_where_it_arises():
    [message] = mistakes(
        "version: 1\nclient:\n  services:\n    a.B:\n      idempotent: true\n      hedge: {}\n"
        "      methods:\n        Get: {}\n        Put: {idempotent: false}\n"
    )
    assert message.startswith("<policy>:9:15: hedge can run a call twice")


def test_methods_that_share_state_must_agree_on_its_settings():
    [message] = mistakes(
        "version: 1\nclient:\n  services:\n    a.B:\n      circuit_breaker: {per: service}\n"
        "      methods:\n        Get: {circuit_breaker: {open_for: 1s}}\n"
    )
    assert "add 'per: method'" in message


def test_a_mistake_under_an_anchor_is_reported_once():
    assert len(mistakes("version: 1\nclient: {services: {a.A: &s {timeout: 1}, a.B: *s, a.C: *s}}")) == 1


def test_control_characters_in_a_key_stay_text():
    [message] = in_defaults(r'"a\nb\e[2J": 1')
    assert r"'a\nb\x1b[2J'" in message


def test_a_missing_file_is_a_policy_error(tmp_path):
    with pytest.raises(PolicyError, match=r"absent\.yaml:1:1: cannot read"):
        Resilience.from_file(tmp_path / "absent.yaml")


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        pytest.param("#" * (MAX_BYTES + 1), "8 MiB", id="size"),
        pytest.param("[" * 1_000_000, "32 levels", id="nesting"),
        pytest.param(
            f"version: 1\nclient: {{defaults: {{retry: {{codes: {[14] * 101}}}}}}}", "100 items", id="list"
        ),
        pytest.param(
            "x-0: &a0 [a, a]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "500,000",
            id="aliases",
        ),
    ],
)
def test_a_file_past_a_limit_is_refused_by_name(text, limit):
    [message] = mistakes(text)
    assert limit in message


def test_a_flood_of_mistakes_is_cut_short():
    *shown, last = mistakes("version: 1\n" * 20_000)
    assert len(shown) == 10_001 and "limit of 10,000 mistakes" in last


@pytest.mark.parametrize(
    ("text", "advice"), [('{"methodConfig": []}', "import"), ("traffic: []", "simulate")]
)
def test_a_file_of_another_kind_is_named_as_such(text, advice):
    with pytest.raises(PolicyError, match=advice):
        Resilience.from_yaml(text)
