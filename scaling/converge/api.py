"""`converge`."""

from collections.abc import Sequence

from scaling.analysis.convergence.build import of_runs, of_study
from scaling.config.flags import words_in
from scaling.interface.results import Result
from scaling.record.store import load_runs
from scaling.report.convergence import convergence_section
from scaling.report.exports import worded
from scaling.run.api import carry_out


def converge(overrides: Sequence[str] | str = (), *, budget: str | None = None) -> Result:
    """Trains to `converge.target` at each of `converge.batches`. For a job that is only submitted, it has no runs."""
    outcome = carry_out([*words_in(overrides), *[f"converge.budget={budget}"] * bool(budget)], to_goal=True)
    known = of_study(load_runs(outcome.studies[0])) if outcome.results else None
    found = (known or of_runs([], "samples", ""))[0]
    rows = [
        {name: cell for name, cell in row.items() if name not in ("at_steps", "values")} for row in worded(found.runs)
    ]
    result = Result(found, [convergence_section(found)] if known else [], rows)
    result.failed = outcome.failed > 0
    return result
