"""The words for findings."""

from scaling.analysis.findings.codes import Code, Finding

LOST = "On {gpus:ranks}, {share:points} points of efficiency go to "
COMPARED = (
    "{now_s:duration} a step, against {then_s:duration} on {baseline:ranks}[, where {ideal} of that would be ideal]"
)
TUNE = "[ python -m scaling.tune tries that, and proves the gain.{remedies:if}]"
TUNE_ALL = "[ python -m scaling.tune --allow batch,numerics tries that, and proves the gain.{remedies:if}]"
FEED = (
    "[ Most of that is the loader's workers starting anew in each epoch. Give the DataLoader persistent_workers=True "
    "({restart_gain:gain}).][ It comes in rare, long stalls, which more workers would not hide. Look at the storage, "
    "or copy the data to a local disk ({stall_gain:gain}).][ Try {remedies}.][ Load the batches in a DataLoader with "
    "more workers, and cores for them ({workers_gain:gain}).]" + TUNE
)
SAME_BATCHES = (
    "On {gpus:ranks}, [every rank trains on the same batches, so an epoch is no shorter than on one{all:if}][{copies} "
    "ranks train on the same batches as another, and do nothing to shorten an epoch]."
)
MORE_WORK = LOST + "a rank with more work: rank {rank} "
TRACE = "[ Try {remedies} for a trace.]"
REACHES = "an all-reduce of {link.bytes:size} reaches {link.bus_bytes_per_s:rate}"

WORDS: dict[Code, str] = {
    Finding.IDENTICAL_LOADERS: (
        SAME_BATCHES + " The rates count each sample once. Divide the data among the ranks, with a "
        "DistributedSampler or, in a stream, by rank."
    ),
    Finding.IDENTICAL_INPUTS: (
        SAME_BATCHES + " Divide the data among the ranks or, if they draw it at random, add the rank to the seed."
    ),
    Finding.LOADS_FOR_ALL: (
        LOST + "waiting for input on {who}, which loads for the others too: " + COMPARED + ". Give each rank a "
        "DataLoader for its own part of the data ({gain:gain})."
    ),
    Finding.EXTRA_EXCHANGES: (
        LOST + "communication. It exchanges {exchanges} times a step, and once would do. Put both the forward and the "
        "backward pass of every batch but the last under no_sync ({gain:gain})."
    ),
    Finding.INPUT: LOST + "waiting for input: " + COMPARED + "." + FEED,
    Finding.STARVED: (
        "Even on {gpus:ranks}, training waits for input for {wait_s:duration} of a step of {step_s:duration}." + FEED
    ),
    Finding.COMMUNICATION: (
        LOST + "communication: {exposed_s:duration} of each step is not hidden by backward[, and an all-reduce of "
        "{link.bytes:size} takes {link.seconds:duration} ({link.bus_bytes_per_s:rate} on the bus)].[ Try "
        "{remedies}.][ Try accumulating four times the batches under no_sync ({gain:gain}).]" + TUNE_ALL
    ),
    Finding.BUFFERS: (
        LOST + "communication: DDP broadcasts the model's buffers before each forward pass, for {wait_s:duration} a "
        "step. If they don't change, or may differ between ranks, [try {remedies}][give DistributedDataParallel "
        "broadcast_buffers=False ({gain:gain})]." + TUNE
    ),
    Finding.COLLECTIVES: (
        LOST + "communication: {wait_s:duration} a step in collectives that are not DDP's, such as SyncBatchNorm's or "
        "the code's own.[ Try {remedies}.][ Make fewer of them, or overlap them with computing ({gain:gain}).]"
    ),
    Finding.SHARDING: (
        LOST + "communication: {exposed_s:duration} of each step goes to exchanging the weights and gradients that "
        "{strategy} shards[, over a link of {link.bus_bytes_per_s:rate}].[ If memory allows, try {remedies}.]"
        + TUNE_ALL
    ),
    Finding.SLOW_RANK: (
        LOST + "a slow rank: rank {rank} ({host}[, {gpu}]) computes for {slow_s:duration} a step, and the fastest for "
        "{fastest_s:duration}[, on inputs of the same size{same_inputs:if}].[ {alike} more {alike:are} nearly as "
        "slow.] Check what else runs there, and try "
        "[{remedies} or ]another node."
    ),
    Finding.EXTRA_CALLS: (
        MORE_WORK + "calls its model more often than it steps, {calls} times in {steps} "
        "steps against {usual} on the fastest rank. It may be skipping batches after their forward pass."
    ),
    Finding.VALIDATES_ALONE: (
        MORE_WORK + "validates while the others wait, for {extra_s:duration} a step on average. Divide the validation "
        "among the ranks ({gain:gain})."
    ),
    Finding.LARGER_INPUTS: (
        MORE_WORK + "has inputs {larger:.2f} times the size of the fastest rank's. Give every rank batches of the same "
        "size ({gain:gain})."
    ),
    Finding.MOVED_WORK: (
        MORE_WORK + "computes for {slow_s:duration} a step and the fastest for {fastest_s:duration}, where an even "
        "share would be {ideal_s:duration}. Divide that work evenly, as by balancing the load of experts ({gain:gain})."
    ),
    Finding.OUT_OF_PHASE: (
        LOST + "pauses that are out of phase: each rank stops for {pause_s:duration}[ every {period} steps], and the "
        "others wait. Make all ranks pause in the same step ({gain:gain}). For Python's garbage collector, call "
        "gc.disable(), and then gc.collect() on every rank together."
    ),
    Finding.UNEVEN_INPUTS: (
        LOST + "batches of uneven size: in each step, the slowest rank's input is on average {larger:.2f} times the "
        "size of the fastest's. Give all ranks batches of similar length in the same step ({gain:gain})."
    ),
    Finding.PAUSES: (
        LOST + "pauses of {pauses.pause_s:duration}[ on {who}][, every {pauses.period} steps], as for a checkpoint or "
        "an evaluation. Do that in the background, or half as often ({gain:gain})."
    ),
    Finding.UNEVEN_STEPS: (
        LOST
        + "waiting for whichever rank is slowest in each step, {added_s:duration} on average. No rank is always the "
        "slow one[, and the size of their inputs does not explain it{same_inputs:if}]. Look for other work on the "
        "machine.[ Try {remedies}.]"
    ),
    Finding.COMPUTE: (
        LOST
        + "computing that slows on every rank: even the fastest takes "
        + COMPARED
        + ". The ranks may be competing for [cores, caches or memory bandwidth{on_cpu:if}][the host's cores, power or "
        "cooling{on_gpu:if}].[ Try {remedies}.]"
    ),
    Finding.OPTIMIZER: (
        LOST
        + "a batch too small beside the optimizer, whose {optimizer_s:duration} don't shrink: computing takes "
        + COMPARED
        + ".[ Try {remedies}.]"
    ),
    Finding.SHRUNK_BATCH: (
        LOST + "a batch too small for the device, or else ranks that compete for a node: at {batch} samples a rank in "
        "place of {baseline_batch}, computing takes " + COMPARED + ".[ Try {remedies}.]"
    ),
    Finding.IDLE_GPU: (
        "On {gpus:ranks}, a GPU is busy only {busy:.0%} of the time, and not for lack of input: a batch of {batch} "
        "is too small to keep it so.[ Try {remedies}.][ Try a larger one ({gain:gain}).]"
    ),
    Finding.NO_ONE_CAUSE: (
        "On {gpus:ranks}, {share:points} points of efficiency are lost, and no one cause stands out." + TRACE
    ),
    Finding.BEYOND_THE_LINK: (
        LOST
        + "steps that take {exposed_s:duration} longer together than alone, though all the gradients can be sent in "
        "{whole_s:duration}. The ranks may be competing for the host." + TRACE
    ),
    Finding.UNSEEN: LOST + "what this script does not show, such as {parts:or}.[ Try {remedies}.]",
    Finding.UNEXPLAINED: (
        LOST
        + "something outside the steps that were taken apart, such as a stall or a change in the machine's load. Try "
        "more steps and repeats[, or {remedies} for a trace]."
    ),
    Finding.SUPERLINEAR: (
        "The speedup on {gpus:ranks} is {speedup:.2f}, above the ideal {ideal:g}. Often the baseline was slowed or "
        "did other work: measure it again."
    ),
    Finding.MIXED_LAYOUTS: (
        "The launches of gpus={gpus} were spread over nodes in different ways ({layouts:and}), and the point "
        "averages them. Keep each layout in a study of its own."
    ),
    Finding.MIXED_DRIVERS: (
        "The nodes have different drivers ({hosts:by_key}), so a part of the speedup may be the driver's. Tell the "
        "admin, or keep to one kind of node."
    ),
    Finding.BASELINES_DIFFER: (
        "The baseline was {gain:.0%} faster in job {fast} than in job {slow}, and every speedup rests on their "
        "mean. The nodes differ, or one was busy: [try {remedies}, or ]measure all counts in one allocation."
    ),
    Finding.OVERLAPPED: (
        "{count} of {launches} launches ran beside another launch, such as {other}, and it is not on record whether "
        "there were cores for both. Measure again in a new study."
    ),
    Finding.SHORT_WINDOW: (
        "On {gpus:ranks}, the window is too short to tell the rate: {pauses.count} pause{pauses.count:plural} of "
        "{pauses.pause_s:duration} came in {pauses.steps:,} steps[, one every {pauses.period}], so the rate may be off "
        "by {pauses.doubt:.0%}, whatever its interval says.[ Try {remedies}.]"
    ),
    Finding.NODE_CLIFF: (
        "At the node boundary, efficiency falls from {inside.efficiency:.0%} on {inside.gpus:ranks} to "
        "{across.efficiency:.0%} on {across.gpus}[, and the bus bandwidth from {before.bus_bytes_per_s:rate} to "
        "{after.bus_bytes_per_s:rate}]. Stay on one node, or send less[ with {remedies}]."
    ),
    Finding.SLOW_NETWORK: (
        "Between nodes, "
        + REACHES
        + ", on a network of {gbit:g} Gbit/s. [NCCL may have fallen back to TCP: run with NCCL_DEBUG=INFO, and check "
        "NCCL_IB_HCA and NCCL_SOCKET_IFNAME{on_gpu:if}][Check GLOO_SOCKET_IFNAME{on_cpu:if}]."
    ),
    Finding.SLOW_NVLINK: (
        "On {gpus:ranks} with NVLink, "
        + REACHES
        + ", which is PCIe's speed. See whether nvidia-smi topo -m links them all, and that NCCL_P2P_DISABLE is unset."
    ),
    Finding.THROTTLING: (
        "On {gpus:ranks}, rank {rank} ({host}, {gpu}) was throttled in {share:.0%} of its readings "
        "({reasons:list})[, at {mhz:,.0f} MHz against the baseline's {usual_mhz:,.0f}]. Tell the admin, or try "
        "another node."
    ),
    Finding.PADDING: (
        "{share:.0%} of each batch is padding, with {buckets} duration bucket{buckets:plural}. Try [{remedies}, or "
        "]a narrower range of data.min_duration and data.max_duration."
    ),
    Finding.STEPS_DRIFT: (
        "On {gpus:ranks}, the last third of each launch's steps took [{longer:.0%} longer][{less:.0%} less] than "
        "the first, so the rate depends on how long it is timed.[ Try {remedies}.]"
    ),
    Finding.LAUNCHES_DRIFT: (
        "At every count, each launch was [faster{rising:if}][slower{falling:if}] than the one before, by "
        "{change:.0%} or more in all. The machine was changing[: try {remedies}]."
    ),
    Finding.NOISY: (
        "The speedup on {gpus:ranks} lies anywhere from {low:.2f} to {high:.2f}, which is too wide to plan by.[ Try "
        "{remedies}.]"
    ),
}
