"""Scenario text that several tests share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "scenarios"


def single(service="", method="latency: 10ms", traffic="per_second: 100", fault=None, duration="10s"):
    """traffic > A/Get"""
    return (
        f"duration: {duration}\n"
        f"services:\n  A: {{methods: {{Get: {{{method}}}}}, {service}}}\n"
        f"traffic: [{{method: A/Get, {traffic}}}]\n"
        + (f"faults: [{{service: A, {fault}}}]\n" if fault else "")
    )


def pair(front="", call="", back="", latency="10ms", traffic="per_second: 100", fault=None, duration="10s"):
    """traffic > A/Get > B/Get"""
    return (
        f"duration: {duration}\n"
        f"services:\n"
        f"  A: {{methods: {{Get: {{calls: [{{method: B/Get, {call}}}]}}}}, {front}}}\n"
        f"  B: {{methods: {{Get: {{latency: {latency}}}}}, {back}}}\n"
        f"traffic: [{{method: A/Get, {traffic}}}]\n"
        + (f"faults: [{{service: B, {fault}}}]\n" if fault else "")
    )


def chain(length, calls=1, rest="traffic: [{method: S0/Get, per_second: 10}]"):
    """S0/Get > S1/Get > ..., each calling the next so many times."""
    lines = [
        f"  S{n}: {{methods: {{Get: {{calls: [{f'S{n + 1}/Get, ' * calls * (n + 1 < length)}]}}}}}}"
        for n in range(length)
    ]
    return "\n".join(["services:", *lines, rest])


def calls_to(service, settings, others=""):
    return f"client: {{defaults: {{{others}}}, services: {{{service}: {{{settings}}}}}}}"


def every_call(settings):
    return f"client: {{defaults: {{{settings}}}}}"
