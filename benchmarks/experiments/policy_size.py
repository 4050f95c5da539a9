"""The time to load and check a policy of 5,000 methods, against one of 500."""

import gc
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from resilience_grpc import Resilience
from resilience_grpc._authoring.findings import check_policy
from resilience_grpc._authoring.protos import read_services

from ..harness.report import header, row

SMALL, LARGE = 500, 5000
METHODS_IN_A_SERVICE = 50
ROUNDS = 9
TARGET = 12


def policy_text(methods: int) -> str:
    """No two methods have the same settings, and every other one draws a warning."""
    lines = ["version: 1", "client:", "  defaults: {timeout: 1s, circuit_breaker: {}}", "  services:"]
    for number in range(methods):
        if number % METHODS_IN_A_SERVICE == 0:
            lines += [f"    shop.S{number}:", "      concurrency: {limit: 40}", "      methods:"]
        lines += [
            f"        M{number}:",
            f"          timeout: {1000 + number}ms",
            f"          retry: {{codes: [UNAVAILABLE], backoff: {{max: {100 + number}ms}}}}",
            f"          fallback: {{response: {{count: {number}}}}}",
            *(["          idempotent: true"] if number % 2 else []),
        ]
    return "\n".join(lines)


def descriptor_set(methods: int) -> bytes:
    files = FileDescriptorSet()
    file = files.file.add(name="shop.proto", package="shop", syntax="proto3")
    file.message_type.add(name="Stock").field.add(name="count", number=1, type="TYPE_INT64")
    for number in range(methods):
        if number % METHODS_IN_A_SERVICE == 0:
            service = file.service.add(name=f"S{number}")
        service.method.add(name=f"M{number}", input_type=".shop.Stock", output_type=".shop.Stock")
    return files.SerializeToString()


def load(path: Path) -> None:
    Resilience.from_file(path)


def check(path: Path, sets: list[Path]) -> None:
    findings = check_policy([str(path)], read_services([], [], sets) if sets else None)
    if {finding.severity for finding in findings} != {"warning"}:
        raise RuntimeError(f"expected only warnings, not {findings[:3]}")


def tasks(folder: Path, methods: int) -> dict[str, Callable[[], None]]:
    policy, protos = folder / f"{methods}.yaml", folder / f"{methods}.binpb"
    policy.write_text(policy_text(methods), encoding="utf-8")
    protos.write_bytes(descriptor_set(methods))
    return {
        "load": partial(load, policy),
        "load and check": partial(check, policy, []),
        "load and check with protos": partial(check, policy, [protos]),
    }


def cpu_seconds(task: Callable[[], None]) -> float:
    gc.collect()  # The collector stays on, as it is for users, but starts each run level.
    started = time.process_time()
    task()
    return time.process_time() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = tasks(Path(folder), SMALL), tasks(Path(folder), LARGE)
        header(
            f"Median of {ROUNDS} paired rounds", f"{SMALL} methods", f"{LARGE:,} methods", "Ratio", "Target"
        )
        for name in small:
            small[name]()  # The first load builds the validators, which would flatter the ratio.
            rounds = [(cpu_seconds(small[name]), cpu_seconds(large[name])) for _ in range(ROUNDS)]
            ratio = statistics.median(slow / quick for quick, slow in rounds)
            medians = (f"{statistics.median(times) * 1000:.0f} ms" for times in zip(*rounds, strict=True))
            row(
                name,
                *medians,
                f"{ratio:.1f}x",
                f"at most {TARGET}x: {'met' if ratio <= TARGET else 'MISSED'}",
            )


if __name__ == "__main__":
    main()
