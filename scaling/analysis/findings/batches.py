"""The finding for replicas that train on the same samples."""

from scaling.analysis.curves.replicas import distinct_ranks, repeats_samples
from scaling.analysis.findings.codes import Finding, Remark
from scaling.analysis.findings.remedies import ByCount


def identical_batches(by_count: ByCount) -> list[Remark]:
    """Return the finding for the largest count at which ranks had the same batches, if there is one."""
    for gpus, runs in sorted(by_count.items(), reverse=True):
        for run in runs:
            distinct = len(distinct_ranks(run.result))
            if distinct == gpus:
                continue
            code = Finding.IDENTICAL_LOADERS if repeats_samples(run.result) else Finding.IDENTICAL_INPUTS
            return [code(gpus=gpus, all=distinct == 1, copies=distinct > 1 and gpus - distinct)]
    return []
