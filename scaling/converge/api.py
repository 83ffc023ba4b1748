"""`converge`: training to a target at several batch sizes, to find the critical batch."""

from collections.abc import Sequence

from scaling.analysis.convergence.build import of_runs, of_study
from scaling.analysis.convergence.notes import FirstLossesDiffer
from scaling.config.flags import words_in
from scaling.config.request import read_requests
from scaling.converge.goals import with_goals
from scaling.dispatch.studies import StudiesOutcome, carry_out
from scaling.interface.calls import api_call
from scaling.interface.results import CommandResult
from scaling.record.store import load_runs
from scaling.report.convergence import convergence_section
from scaling.report.exports import to_plain_data

SERIES_FIELDS = ("at_steps", "values")  # a run's whole learning curve, which a row of a table has no room for


def converge(overrides: Sequence[str] | str = (), *, budget: str | None = None) -> CommandResult:
    """Train to `converge.target` at each of `converge.batches`, and return the runs and the critical batch size.

    The result has no runs if the work was only submitted to a scheduler.
    """
    argv = list(words_in(overrides))
    if budget:
        argv.append(f"converge.budget={budget}")
    outcome = _train(argv)
    analysis = of_study(load_runs(outcome.studies[0])) if outcome.results else None
    if analysis:
        convergence, _law = analysis
        sections = [convergence_section(convergence)]
    else:
        convergence, _law = of_runs([], unit="samples", source="")  # an empty summary
        sections = []
    rows = []  # each run as plain data, without its learning curve
    for row in to_plain_data(convergence.runs):
        rows.append({name: cell for name, cell in row.items() if name not in SERIES_FIELDS})
    result = CommandResult(convergence, sections, rows)
    result.failed = outcome.failed > 0 or isinstance(convergence.message, FirstLossesDiffer)
    return result


@api_call()
def _train(argv: Sequence[str]) -> StudiesOutcome:
    """Run or submit the training runs that the overrides ask for."""
    requests = read_requests(argv, "converge")
    if not requests:  # --help, or --cfg
        return StudiesOutcome()
    return carry_out(with_goals(requests, argv), argv)
