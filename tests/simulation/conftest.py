import pytest

from tests.support.simulation import load_scenario


@pytest.fixture
def write(tmp_path):
    """Writes a scenario and its policy, each given without its version, and returns the scenario's path."""

    def write(scenario, policy=""):
        (tmp_path / "policy.yaml").write_text(f"version: 1\n{policy}", encoding="utf-8")
        path = tmp_path / "scenario.yaml"
        path.write_text(f"version: 1\npolicy: policy.yaml\n{scenario}", encoding="utf-8")
        return path

    return write


@pytest.fixture
def load(write):
    return lambda *texts: load_scenario(write(*texts))
