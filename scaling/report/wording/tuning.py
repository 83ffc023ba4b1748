"""The words for the notes on a search for faster settings."""

from scaling.analysis.findings.codes import Code
from scaling.analysis.tuning.notes import TuneNote

WORDS: dict[Code, str] = {
    TuneNote.PROVED: (
        "These changes make training [reach the target {target:if}]{gain:.2f} times as fast ({low:.2f} to {high:.2f}), "
        "on {pairs} fresh pairs of launches."
    ),
    TuneNote.NOT_PROVED: (
        "Nothing was shown to help. {best:and} did best in the search, but on fresh launches the gain lies anywhere "
        "from {low:.2f} to {high:.2f}."
    ),
    TuneNote.PROOF_UNFINISHED: (
        "{best:and} did best in the search, but too few launches of the proof ended well or in time. To finish it, "
        "add resume=true[ and raise --budget{cut_short:if}]."
    ),
    TuneNote.WINNER_FAILS: (
        "{best:and} did best in the search, but is not offered, since it failed in the proof: {reason:.300} "
        "If it was not to blame, add resume=true."
    ),
    TuneNote.NOTHING_HELPED: "Nothing was shown to help, of {changes} change{changes:plural} that could be measured.",
    TuneNote.NOTHING_TRIED: (
        "No change was tried[, since the budget left no room for a trial and its proof{cut_short:if}]"
        "[, since the diagnosis suggests none that is allowed. Name your own with --try NAME=A,B{had_time:if}]."
    ),
    TuneNote.NOTHING_MEASURED: "No change can be offered: every trial failed, was cut short or altered the training.",
    TuneNote.WORKERS_REPEAT: (
        "other numbers of loader workers are not offered, since each worker gives the same samples: divide the data "
        "among them with torch.utils.data.get_worker_info(), and tune again"
    ),
    TuneNote.WORKERS_UNCHECKED: (
        "other numbers of loader workers are not offered, since nothing shows that the workers divide the data among "
        "them: do that with torch.utils.data.get_worker_info(), or if they need not, use --try loader_workers=A,B"
    ),
    TuneNote.LOSS_DIFFERS: "a change of {key} is not offered, since it altered the first losses",
    TuneNote.SPOILT: (
        "some settings went unmeasured, since their launches were killed or shared their devices: to do those again, "
        "add resume=true"
    ),
    TuneNote.NOT_STARTED: "The search has not run yet[: it is job {job}].",
    TuneNote.OUT_OF_BUDGET: "the budget ended the search: to go on, raise --budget and add resume=true",
    TuneNote.LARGER_BATCH: (
        "a larger global batch may need more epochs, which this gain leaves out: measure that with python -m "
        "scaling.converge, and give --convergence"
    ),
    TuneNote.OTHER_NUMERICS: "the numerics have changed, so check that the model still converges",
    TuneNote.NOT_ALLOWED: "--allow {kinds:commas} would also try changes that alter the mathematics",
}
