"""Everything that `check` has to say about one policy."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from .._policy.loader import load_sound_part, read_files
from .._policy.problems import PolicyError, Problem, Problems
from .mismatches import misplaced_settings, real_methods, unfit_cursors, unfit_stubs, unknown_names
from .protos import Services
from .risks import find_risks


class Finding(NamedTuple):
    problem: Problem
    severity: Literal["error", "warning"]

    def __str__(self) -> str:
        return str(self.problem._replace(message=f"{self.severity}: {self.problem.message}"))


def check_policy(
    paths: Sequence[str], services: Services | None = None, assumed: Collection[str] = ()
) -> list[Finding]:
    """Of a file and its overlays, in their order. `assumed` are names that need not be in `services`."""
    problems = Problems(*paths)
    try:
        policy, faulty = load_sound_part(read_files(paths), problems)
    except PolicyError as error:
        return [Finding(problem, "error") for problem in error.problems]
    errors, warnings = problems.found(), list(find_risks(policy, faulty))
    if services is not None:
        methods = list(real_methods(policy, services))
        unfit = *unknown_names(policy, services, assumed), *unfit_stubs(methods), *unfit_cursors(methods)
        errors += (problems.at(*each) for each in unfit)
        warnings += misplaced_settings(policy, services)
    # A set, because what is under an anchor is met again at each alias.
    found = {Finding(each, "error") for each in errors}
    found |= {Finding(problems.at(*each), "warning") for each in warnings}
    return sorted(found, key=lambda each: (problems.order(each.problem), each.severity))
