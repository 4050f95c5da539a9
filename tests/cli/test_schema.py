import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from resilience_grpc import PolicyError
from tests.support.authoring import REQUIRED, UNSET, keys_of, policy_schema
from tests.support.policies import ClientSettings, load_text

ROOT = Path(__file__).parents[2]
VALIDATOR = Draft7Validator(policy_schema())


class Untyped(yaml.SafeLoader):
    """Like a parser of YAML 1.2, it leaves `off` and `<<` as text. It does the same with numbers."""


Untyped.yaml_implicit_resolvers = {"": yaml.SafeLoader.yaml_implicit_resolvers[""]}


def complaints(text):
    # Through JSON, because an editor gives every key to the schema as text.
    readings = [json.loads(json.dumps(yaml.load(text, parser))) for parser in (yaml.SafeLoader, Untyped)]
    return [error.message for reading in readings for error in VALIDATOR.iter_errors(reading)]


def in_defaults(settings):
    return f"version: 1\nclient: {{defaults: {{{settings}}}}}"


def test_the_command_prints_a_valid_schema(run_in_folder):
    status, out, _ = run_in_folder("schema")
    Draft7Validator.check_schema(json.loads(out))
    assert (status, json.loads(out)) == (0, VALIDATOR.schema)


def test_every_policy_in_the_project_is_accepted():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    texts = [
        *(file.read_text(encoding="utf-8") for file in ROOT.glob("policies/**/*.yaml")),
        *(
            text
            for page in pages
            for text in re.findall(r"```yaml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
            if not text.startswith(("apiVersion", "retry_policy"))  # For Kubernetes and for Envoy.
        ),
    ]
    assert len(texts) > 5
    assert [complaint for text in texts for complaint in complaints(text)] == []


@pytest.mark.parametrize(
    "text",
    [
        in_defaults("Timeout: 1 Minute 30S, RETRY: {Max_Attempts: '010', ' codes ': Aborted}"),
        in_defaults("timeout: 1E3 \xb5s, retry: {codes: [4, '14', not-found, DataLoss, Canceled]}"),
        in_defaults("timeout: Off, retry: on, hedge: 'No', retry_budget: false, circuit_breaker: 'TRUE'"),
        in_defaults("idempotent: Yes, hedge: {after: P99.9}, collapse: 'true', mode: Observe"),
        in_defaults("retry: {backoff: , replay_buffer: 1.5 mb, max_attempts: 3.0}"),
        in_defaults("retry_budget: {ratio: 250 %, min_per_second: 1e3, per: METHOD}"),
        in_defaults("circuit_breaker: {failure_rate: .5, min_calls: 1_000, consecutive_failures: +5}"),
        in_defaults(
            "concurrency: {limit: Adaptive, max_wait: 0s}, rate_limit: {per_second: '0.5', burst: no}"
        ),
        in_defaults("fallback: {handler: 404, response: {Any: [thing]}}, ignore_metadata: X-Request-Id"),
        in_defaults("fallback: {handler: caf\xe9, response: off}"),
        "VERSION: '1'\nX-quick: &quick {timeout: 5ms}\nclient: {defaults: {<<: *quick}}",
        "x-base: &base {version: 1.0}\n<<: *base",
        "version: 1\nserver:\nclient: {services: {a.Lamp: {methods: {On: , 3D: {}}}, a.Empty: }}",
        "version: 1\nserver: {deadline_margin: 0, load_shedding: yes, defaults: {priority: Critical}}",
        "version: 1\nserver: {deadline_margin: 10 ms}",
        "version: 1\nserver: {services: {a.*: {}, '*': {}}}",
        "version: 1\nclient: {targets: {'dns:///a:1': {services: {a.*: }, replicas: {eject: off}}, 443: }}",
    ],
)
def test_what_the_loader_accepts_the_schema_accepts(text):
    assert load_text(text).file.version == 1
    assert complaints(text) == []


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        (in_defaults("retyr: {}"), "retyr"),
        (in_defaults("Retry: {Backoff: {inital: 1s}}"), "inital"),
        (in_defaults("timeout: 5"), "5"),
        (in_defaults("retry: 3"), "3"),
        (in_defaults("retry: "), "None"),
        (in_defaults("retry: {max_attempts: 101}"), "101"),
        (in_defaults("retry: {codes: [OK]}"), "OK"),
        (in_defaults("circuit_breaker: {failure_rate: 50}"), "50"),
        (in_defaults("mode: dry"), "dry"),
        (in_defaults("methods: {}"), "methods"),
        ("version: 1\nclient: {services: {a.B/C: {}}}", "a.B/C"),
        ("version: 1\nserver: {services: {a.B: {methods: {C: {retry: {}}}}}}", "retry"),
        ("version: 1\nclient: {services: {a.*.B: {}}}", "a.*.B"),
        ("version: 1\nclient: {targets: {eu: {timeout: 1s}}}", "timeout"),
        ("client: {}", "client"),
    ],
)
def test_a_mistake_is_caught_by_both(text, culprit):
    with pytest.raises(PolicyError):
        load_text(text)
    assert culprit in complaints(text)[0]


def test_the_documented_defaults_are_the_real_ones():
    def defaults(model):
        return {
            key.name: defaults(key.nesting.model) if key.nesting else yaml.safe_load(key.default)
            for key in keys_of(model)
            if key.nesting or key.default not in (REQUIRED, UNSET)
        }

    written = defaults(ClientSettings)
    assert complaints(json.dumps({"version": 1, "client": {"defaults": written}})) == []
    for name in (
        "retry",
        "hedge",
        "retry_budget",
        "circuit_breaker",
        "throttle",
        "isolation",
        "health_check",
    ):
        spelt_out, left_out = (
            load_text(
                in_defaults(f"idempotent: true, {name}: {json.dumps(settings)}")
            ).client.defaults.settings
            for settings in (written[name], {})
        )
        assert spelt_out == left_out
