"""The words for the notes on a curve."""

from scaling.analysis.findings.codes import Code, Note

WORDS: dict[Code, str] = {
    Note.SANDBOX: "sandbox GPUs, not a measurement",
    Note.CPU_RANKS: "CPU ranks",
    Note.SYNTHETIC: "synthetic data",
    Note.CROWDED: "more {what} than cores[ from {gpus:ranks} on: they took turns]",
    Note.ONE_COUNT: "only one count ({gpus:ranks}), so there is no speedup yet",
    Note.LARGE_BASELINE: "speedup is relative to {gpus:ranks}, the smallest count",
    Note.DID_NOT_FIT: "gpus={counts:commas} ran out of memory, so the baseline is {gpus:ranks}, the smallest that fits",
    Note.ONE_LAUNCH: "one launch gives no interval[ (gpus={counts:commas})]: run it again[, or use {remedies}]",
    Note.ONE_NODE: "all launches shared one node, so the intervals leave out how nodes differ",
    Note.SAME_NODES: "the launches of one job shared its nodes, so the intervals leave out how nodes differ",
    Note.NOT_EXCLUSIVE: "the nodes were not exclusive, so other jobs may have slowed some launches",
    Note.OTHER_BATCH: (
        "a step on {gpus:ranks} held {held:.4g} samples on average, not the {asked} asked for; the rates count the "
        "real ones"
    ),
    Note.BATCH_ON_TRUST: (
        "the batch size was taken on trust: if the script divides it among ranks, the speedup is wrong"
    ),
    Note.WITHOUT_DDP: "the script did not use DistributedDataParallel at gpus={counts:commas}",
    Note.ACCUMULATES: "the script made {passes} backward passes to a step, each counted as a batch",
    Note.SEVERAL_CALLS: "the script called its model {calls} times for a backward pass, which counts as one batch",
    Note.EVALUATES: "the script evaluated its model during the timed steps, and the rates include that time",
    Note.RESTARTS: (
        "training waited for a loader that restarted up to {restarts} times in the timed steps: use more data[, or "
        "persistent_workers=True{workers_restart:if}]"
    ),
    Note.HEAD_START: (
        "training waited for its input, and up to {share:.0%} of the timed batches were loaded beforehand, which "
        "flatters the rate: raise steps"
    ),
    Note.UNSETTLED: (
        "in {some} of {launches} launches, warm-up reached its cap before step times were seen to settle: raise "
        "time_cap_s"
    ),
    Note.CAPPED: (
        "{some} of {launches} launches reached their cap with the rate known only within {share:.1%}, which widens "
        "the intervals: raise time_cap_s"
    ),
    Note.NO_PAUSE_SEEN: (
        "no launch paused in its first {steps:,} steps: if a checkpoint or an evaluation comes later, give it to "
        "scaling.plan with --pause"
    ),
    Note.UNLIKE_THE_DATA: (
        "a launch's timed batches were [{longer:.0%} longer][{shorter:.0%} shorter] than the data's mean, which "
        "moves its samples a second: raise steps or time_cap_s"
    ),
    Note.RECOMPILED: "torch.compile compiled again in the timed steps, which lowers the rate: raise warmup",
    Note.PASSES_FAILED: (
        "in {some} of {launches} launches, the passes after the timed steps did not end, which leaves the rate as "
        "it is ({reason})"
    ),
    Note.TOO_FEW_STEPS: "too few steps were timed to explain the losses (gpus={counts:commas}): raise steps",
    Note.OF_THE_DATA: "{text}",
    Note.PAGE_CACHE: "the subset is small enough to sit in the page cache, so the disk was not measured",
    Note.DECODED: "the audio was decoded beforehand, so the rates leave decoding out",
    Note.COMPRESSED: "gradients were compressed with {compression}, which changes the numerics",
    Note.GRAPH_BREAKS: "torch.compile made {graphs} graphs, and what lies between them ran uncompiled",
    Note.OVERFLOWED: "fp16 overflowed, so some timed steps skipped the optimizer: raise warmup",
    Note.SHORT_WARMUP: "start-up costs fell into the timed steps[: use {remedies} or more]",
    Note.OTHER_DTYPE: (
        "{layer} ran in {dtype}, though precision={precision}[, with no loss scaling{unscaled:if}][: use {remedies}]"
    ),
    Note.OPTIMIZER_WAITS: (
        "under fp16, {optimizer} waits for the GPU in each step, as any optimizer does that is not fused"
    ),
    Note.HOST_BOUND: "a fast GPU waits for this model's loop over frames, which flatters the curve: try {remedies}",
    Note.FILLED_UP: (
        "on {gpus:ranks}, a pass held {share:.0%} more samples than the data set: the rates count those repeats, so "
        "the epoch times gain less than the speedups"
    ),
    Note.SAMPLES_REPEAT: (
        "samples repeat: the timed steps on {gpus:ranks} made {passes:.1f} passes over the {samples:,}"
    ),
    Note.PEAK: "MFU is of {tflops:.3g} TFLOP/s a device, the {source} peak",
    Note.ABOVE_PEAK: (
        "there is no MFU, since it would be above 100% of the {source} peak of {tflops:.3g} TFLOP/s: check the "
        "model's FLOPs, or give peak_tflops"
    ),
    Note.CUDNN_TF32: "convolutions and recurrent layers ran in TF32, as they do in PyTorch unless it is switched off",
    Note.TOKENS: (
        "[a sample was taken to hold {stated:,.10g} tokens, as stated][tokens were counted from the shape of the "
        "model's integer input, so they include any padding. model.tokens_per_sample overrules that{counted:if}]"
    ),
    Note.UNCOUNTED: "there is no MFU, since the operations in {operator} are not known: give model.flops_per_sample",
    Note.SEPARATE: (
        'a separate curve from "{label}", since it differs in {fields:against}[. The script keeps its global batch: '
        "say global_batch_size={global_batch:.0f}]"
    ),
    Note.IMPORTED: "imported table",
    Note.PUBLISHED: "published figures, not measured here. Source: {source}",
}
