import pytest
from grpc_health.v1 import health_pb2

from resilience_grpc import PolicyError, Resilience

HEALTH = health_pb2.DESCRIPTOR.services_by_name["Health"].full_name


def complaints(resilience):
    try:
        resilience.verify()
    except PolicyError as error:
        return [f"{each.file}:{each.line}: {each.message}" for each in error.problems]
    return []


def test_every_missing_function_is_reported_once_where_it_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base.yaml").write_text("""version: 1
client:
  defaults: {idempotent: true, fallback: {handler: bestseller}}
  services:
    a.*: {methods: {Get: {batch: {handler: bestsellers}}}}
    a.B: {classifier: replaced}
""")
    (tmp_path / "prod.yaml").write_text(
        "client:\n  services: {a.B: {classifier: off}}\n  targets: {eu: {defaults: {classifier: quota}}}"
    )
    resilience = Resilience.from_file("base.yaml", overlays=["prod.yaml"])
    resilience.fallback("bestsellers")(print)
    assert complaints(resilience) == [
        "base.yaml:3: no function is registered with @resilience.fallback('bestseller'); "
        "did you mean 'bestsellers'?",
        "base.yaml:5: no function is registered with @resilience.batcher('bestsellers'); "
        "it is registered with @resilience.fallback",
        "prod.yaml:3: no function is registered with @resilience.classifier('quota')",
    ]
    resilience.fallback("bestseller")(print)
    resilience.batcher("bestsellers")(print)
    resilience.classifier("quota")(print)
    assert complaints(resilience) == []


@pytest.mark.parametrize(
    "section",
    [
        f"services: {{{HEALTH}: {{methods: {{Check: STUB}}}}}}",
        "services: {grpc.health.*: {methods: {Check: STUB}}}",
        f"targets: {{eu: {{services: {{{HEALTH}: {{methods: {{Check: STUB}}}}}}}}}}",
        "defaults: STUB",
    ],
)
def test_a_stub_must_fit_a_loaded_message(section):
    def with_stub(fields):
        stub = f"{{fallback: {{response: {{{fields}}}}}}}"
        return Resilience.from_yaml(f"version: 1\nclient: {{{section.replace('STUB', stub)}}}")

    assert complaints(with_stub("status: SERVING")) == []
    [complaint] = complaints(with_stub("no_such_field: 1"))
    assert complaint.startswith("<policy>:2: this response does not fit") and "no_such_field" in complaint


def test_a_stub_for_a_service_that_is_not_loaded_is_left_alone():
    policy = "version: 1\nclient: {services: {not.Loaded: {fallback: {response: {any: thing}}}}}"
    assert complaints(Resilience.from_yaml(policy)) == []
