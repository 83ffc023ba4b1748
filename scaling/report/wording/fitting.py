"""The words for the notes on what fits in memory."""

from scaling.analysis.findings.codes import Code
from scaling.analysis.fit_notes import FitNote

WORDS: dict[Code, str] = {
    FitNote.SMALLEST_FIT: "The smallest count that fits in {memory} is {gpus:ranks}, with {labels:or}.",
    FitNote.NO_FIT: (
        "Nothing fits in {memory}. The least is {least.needed_bytes:size}, on {least.gpus:ranks} with "
        "{least.label}.[ With {overrides} it fits, in {way.needed_bytes:size}.]"
    ),
    FitNote.MEMORY: "{gib:.4g} GiB ({bytes:size})",
    FitNote.NO_MEMORY: "Give one device's memory, as with --memory 80GB, to see what fits.",
    FitNote.ALLOWANCE: (
        "what is needed is the peak and {share:.0%} more for fragmentation[, with {context:size} for the CUDA context "
        "and {nccl:size} for NCCL on two GPUs or more]"
    ),
    FitNote.SIZED_ON_CPU: (
        "these sizes are computed without a GPU, and leave out the workspaces of its kernels[. What cuDNN keeps for a "
        "recurrent layer is an estimate{recurrent:if}]"
    ),
    FitNote.SHAPES_VARY: (
        "the shapes depend on the data: the largest of the first batches was sized, and a larger one needs more"
    ),
    FitNote.READS_VALUES: "the model reads values from its tensors, and may take another path on real ones",
    FitNote.NODES_ASSUMED: "hsdp was sized for nodes of {per_node}: give another size with cluster.gpus_per_node",
}
