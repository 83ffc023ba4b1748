"""The words for the notes on a search for faster settings."""

from scaling.analysis.findings.codes import Code
from scaling.analysis.tuning.notes import TuneNote

WORDS: dict[Code, str] = {
    TuneNote.PROVED: (
        "These changes make training [reach the target {target:if}]{gain:.2f} times as fast ({low:.2f} to {high:.2f}), "
        "on {pairs} fresh pairs of launches."
    ),
    TuneNote.NOT_PROVED: (
        "Nothing was shown to help. {best:and} did best in the search[, but on fresh launches the gain lies anywhere "
        "from {low:.2f} to {high:.2f}][, but its proof failed or ran out of time{unproved:if}]."
    ),
    TuneNote.NOTHING_HELPED: "Nothing was shown to help, in {launches} launch(es).",
    TuneNote.NOT_STARTED: "The search has not run yet[: it is job {job}].",
    TuneNote.OUT_OF_BUDGET: "the budget ended the search: to go on, raise --budget and add resume=true",
    TuneNote.LARGER_BATCH: (
        "a larger global batch may need more epochs, which this gain leaves out: measure that with python -m "
        "scaling.converge, and give --convergence"
    ),
    TuneNote.OTHER_NUMERICS: "the numerics have changed, so check that the model still converges",
    TuneNote.NOT_ALLOWED: "--allow {kinds:commas} would also try changes that alter the mathematics",
}
