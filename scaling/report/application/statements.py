"""A curve's labels and caveats as plain statements for a reviewer, without the advice that the user gets."""

from collections.abc import Mapping, Sequence

from scaling.analysis.curves.notes import CpuRanks, ImportedTable, SandboxGpus, SyntheticData, ThreadsDiffer
from scaling.analysis.curves.speedup import Superlinear
from scaling.analysis.curves.summary import Curve
from scaling.analysis.curves.table_notes import ColumnChanges, FlatRate, RunsWithoutFigure, SuspectFigures
from scaling.analysis.findings.batches import IdenticalInputs, IdenticalLoaders
from scaling.analysis.findings.caveats import caveats_of
from scaling.analysis.findings.hardware import Throttling
from scaling.analysis.findings.pooling import BaselinesDiffer, MixedDrivers, MixedLayouts, Overlapped
from scaling.analysis.findings.stability import LaunchesDrift, Noisy, StepsDrift
from scaling.analysis.findings.timing_notes import (
    Crowded,
    HeadStart,
    Overflowed,
    Recompiled,
    ShortWarmup,
    UnlikeTheData,
)
from scaling.analysis.findings.training_notes import BatchOnTrust, OtherBatch
from scaling.analysis.findings.windows import ShortWindow
from scaling.analysis.phrases import joined
from scaling.analysis.remarks import Remark, having
from scaling.record.spec import count_of

LABELS: dict[type[Remark], str] = {
    SandboxGpus: "The figures are from sandbox GPUs, which compute nothing, and are not a measurement.",
    CpuRanks: "The figures were measured on CPU ranks, and not on GPUs.",
    SyntheticData: "The timings were taken on synthetic data.",
    ImportedTable: "The timings come from an imported table, and were not measured in this study.",
}
# The caveats whose statement needs none of their fields. `_statement` has the others.
FIXED_STATEMENTS: dict[type[Remark], str] = {
    SuspectFigures: "It is not certain what the table's figures measure.",
    FlatRate: "The rate does not rise with the count, so the table may give each device's rate and not the total.",
    IdenticalLoaders: "Several ranks trained on the same batches, which does nothing to shorten an epoch.",
    IdenticalInputs: "Several ranks trained on the same batches, which does nothing to shorten an epoch.",
    MixedDrivers: "The nodes had different GPU drivers, which may account for a part of the speedup.",
    RunsWithoutFigure: "Some runs in the table have no figure, and were left out.",
    BatchOnTrust: "The batch size of each rank is as we set it, and was not confirmed by observation.",
    Recompiled: "The model was compiled again during the timed steps, which lowers the rate.",
    Overflowed: "Some timed steps skipped the optimizer, because fp16 overflowed.",
    ShortWarmup: "Some start-up costs fell into the timed steps, which lowers the rate.",
}


def label_statements(curve: Curve) -> list[str]:
    """Return the sentences that say what kind of figures the curve has, such as those of CPU ranks."""
    return [statement for label, statement in LABELS.items() if having(curve.notes, label)]


def caveat_statements(curve: Curve) -> list[str]:
    """Return a sentence for each reason to distrust the curve's rates."""
    return [_statement(caveat) for caveat in caveats_of(curve)]


def each_once(statements_by_name: Mapping[str, Sequence[str]]) -> list[str]:
    """Return each statement once. One that does not hold for all of the names begins with those for which it does."""
    names_by_statement: dict[str, list[str]] = {}
    for name, statements in statements_by_name.items():
        for statement in dict.fromkeys(statements):
            names_by_statement.setdefault(statement, []).append(f"“{name}”")
    sentences = []
    for statement, names in names_by_statement.items():
        if len(names) == len(statements_by_name):
            sentences.append(statement)
        else:
            sentences.append(f"For {joined(names, ' and ')}, {statement[0].lower()}{statement[1:]}")
    return sentences


def _statement(caveat: Remark) -> str:
    """Return what the caveat found, as one sentence."""
    match caveat:
        case Noisy():
            return (
                f"The speedup on {count_of(caveat.gpus, caveat.device)} is uncertain: its interval runs from "
                f"{caveat.low:.2f} to {caveat.high:.2f}."
            )
        case Superlinear():
            return (
                f"The speedup on {count_of(caveat.gpus, caveat.device)} is {caveat.speedup:.2f}, above the ideal "
                f"{caveat.ideal:g}, so the baseline may have been slowed."
            )
        case ShortWindow():
            return (
                f"On {count_of(caveat.gpus, caveat.device)}, the timed steps held few of the pauses in training, so "
                f"the rate may be off by {caveat.pauses.uncertainty:.0%}."
            )
        case StepsDrift():
            direction = "longer" if caveat.change > 0 else "less time"
            return (
                f"On {count_of(caveat.gpus, caveat.device)}, the last third of each launch's steps took "
                f"{abs(caveat.change):.0%} {direction} than the first."
            )
        case LaunchesDrift():
            direction = "faster" if caveat.rising else "slower"
            return f"Each launch was {direction} than the one before, by {caveat.change:.0%} or more in all."
        case BaselinesDiffer():
            return f"The baseline's rate differed by {caveat.faster_by:.0%} between two jobs, and we use their mean."
        case HeadStart():
            return f"Up to {caveat.share:.0%} of the timed batches were loaded beforehand, which raises the rate."
        case UnlikeTheData():
            direction = "longer" if caveat.imbalance > 0 else "shorter"
            return f"The timed batches of one launch were {abs(caveat.imbalance):.0%} {direction} than the data's mean."
        case Overlapped():
            return f"Other work may have shared the cores of {caveat.overlapped} of the {caveat.launches} launches."
        case MixedLayouts():
            return f"The launches on {caveat.gpus} ranks were spread over nodes in different ways, and are averaged."
        case Throttling():
            return (
                f"On {count_of(caveat.gpus, caveat.device)}, a GPU was throttled in {caveat.share:.0%} of its readings."
            )
        case ColumnChanges():
            return f"The table's runs differ in more than their count: also in {joined(caveat.names)}."
        case Crowded():
            return f"From {count_of(caveat.gpus, caveat.device)} on, there were more {caveat.what} than cores."
        case ThreadsDiffer():
            return f"The ranks had {joined(caveat.threads, ' or ')} threads, depending on the launch."
        case OtherBatch():
            return (
                f"A step on {count_of(caveat.gpus, caveat.device)} held {caveat.held:.4g} samples on average, and not "
                f"{caveat.asked}. The rates count the real ones."
            )
    return FIXED_STATEMENTS[type(caveat)]
