"""The words for a plan and its notes."""

from scaling.analysis.findings.codes import Code, Note

TO_RUN = "[ and add the result to the table. With your script in place of train.py{table:if}]: {command}"

WORDS: dict[Code, str] = {
    Note.LEFT_OUT: (
        "{launches} launch(es) were left out[, {spoilt} of them for sharing devices with another launch]: see python "
        "-m scaling.summarize"
    ),
    Note.FAR: "counts past {times} times the largest one measured are little more than a guess",
    Note.NO_NODE_SIZE: (
        "the size of a node is not known[, so nodes of {assumed} were assumed][, so all ranks were taken to share one "
        "node{one_node:if}][, and the intervals allow for a second{wider:if}]: give it with --gpus-per-node"
    ),
    Note.WEAK_ASSUMED: (
        "the table does not say whether each GPU keeps its batch or they divide one, so that was judged from its "
        "curve: give --scaling weak or --scaling strong"
    ),
    Note.OTHER_BATCHES: "the predictions draw on all {sizes} batch sizes of the table",
    Note.NO_SELF_TEST: "there is no self-test, since none of the counts can be predicted from the smaller ones",
    Note.EXCHANGES: "the script exchanges its gradients {exchanges} times a step: under no_sync, once would do",
    Note.OTHER_NODES: (
        "the link was measured with {measured} rank{measured:plural} on each node, and the plan has {planned}. Each "
        "may have its own network card, so the intervals are wide: measure it on full nodes"
    ),
    Note.NO_INNER_LINK: (
        "This strategy gathers weights within each node, and that link is not known. Measure two GPUs of a node, or "
        "give --local-bandwidth."
    ),
    Note.LOGGED_LINK: (
        "{name} has an all-reduce on {ranks} GPUs in {nodes} node{nodes:plural}, with a bus bandwidth of "
        "{largest.bus_bytes_per_s:size}/s at {largest.bytes:size}, and {sent.bus_bytes_per_s:size}/s at the "
        "{sent.bytes:size} of this model's largest message"
    ),
    Note.NO_STRAGGLERS: "one count shows no stragglers, and nothing of ranks that compete for a node or for input",
    Note.BATCH_ASSUMED: "computing is taken to grow in proportion to the batch, and the batch to fit in memory",
    Note.COMPRESSION_ASSUMED: (
        "the time spent on compressing is left as it was measured; compression changes the numerics"
    ),
    Note.BATCH_GROWS: (
        "[where {table:if}]the global batch grows with the count,[ and{study:if}] this assumes that it needs no more "
        "epochs to reach the same accuracy: measure that with python -m scaling.converge, and give --convergence"
    ),
    Note.EPOCH_IS_CORPUS: (
        "an epoch is the corpus's {data.corpus_clips:,} clips ({corpus_hours:,.2f} hours)[, at the hours of audio a "
        "second that were measured on {data.utterances:,} clips of {lengths} ({timed_hours:,.2f} hours)]"
    ),
    Note.AT_LEAST: "Times and costs are lower bounds. Not included: {parts:semicolons}. To add that: {flags:list}.",
    Note.SAME_BATCHES: "Its ranks train on the same batches. Mend that, and measure it again.",
    Note.BELOW_BASELINE: "It is below the baseline, {gpus:ranks}. Measure it.",
    Note.INDIVISIBLE: "global_batch_size={total} cannot be shared equally among {gpus} ranks.",
    Note.NEEDS_NODES: (
        "It needs {nodes} nodes of {per_node}, and nothing was measured between nodes. [State the bandwidth with "
        "--bandwidth, or give --link an nccl-tests log or a study.{modelled:if}][Measure a count on two "
        "nodes.{by_law:if}]"
    ),
    Note.NO_BANDWIDTH: (
        "No bandwidth was measured [between nodes{across:if}][within a node{within:if}]. State the bandwidth with "
        "--[local-{within:if}]bandwidth, or give --link an nccl-tests log or a study."
    ),
    Note.NO_LAW: "One count gives no law. Measure a second.",
    Note.ASK_FOR: (
        "Ask for {best.gpus:ranks}[ with “{best.label}”{variant:if}], the "
        "[cheapest count that meets the deadline{deadline:if}][fastest count that "
        "keeps {fastest:if}][an efficiency of {floor:.0%}][ and {both:if}][the budget{budget:if}]: "
        "{best.efficiency:.0%} efficiency[ to the target{target:if}]"
        "[, {best:at_least}{best.wall_s:duration}, {best.gpu_hours:hours}][, a cost of {best:at_least}"
        "{best.cost:,.2f}][, {best.energy_kwh:rounded} kWh].[ That is a prediction: check it with gpus={best.gpus} "
        "before a long job.{predicted:if}][ No larger count has a figure, and one might do better.{largest:if}][ At "
        "the slow end of its interval it misses the {best.at_risk:and_the}.]"
    ),
    Note.ONLY_COUNT: (
        "There is a figure for {best.gpus:ranks} alone, so there is no efficiency and no count to recommend.[ The "
        "best variant there is “{best.label}”.{variant:if}][ The work takes {best:at_least}{best.wall_s:duration}, or "
        "{best.gpu_hours:hours}.][ It costs {best:at_least}{best.cost:,.2f}.]"
    ),
    Note.REQUEST: (
        "[One run of {amount:,.0f} {unit} at {rate:rounded5} {unit}/s takes {steps_hours:rounded5} h. ][Start-up and "
        "pauses add {best.overhead_s:duration}. ]{best.nodes} "
        "node{best.nodes:plural} \u00d7 {hours:rounded5} h \u00d7 {runs} run{runs:plural}[ \u00d7 {factor:.4g} for a "
        "margin of {needs.margin:percent}] = {best:at_least}{best.node_hours:rounded4} node-hours[, at a cost of "
        "{best:at_least}{cost:,.2f} for the "
        "GPUs in use].[ The rate is predicted.{predicted:if}][ At the slow end of its interval, that is "
        "{slow_end:rounded4} node-hours.]"
    ),
    Note.NO_NODE_HOURS: "Node-hours need the size of a node. Give it with --gpus-per-node.",
    Note.BEST_BASELINE: (
        "speedup is over each variant's own baseline, but efficiency is against the fastest variant's, so that a slow "
        "baseline earns nothing"
    ),
    Note.NOT_AHEAD: (
        "“{option.label}” was the slower where it was measured, so its predicted lead on {option.gpus:ranks} is not "
        "relied on"
    ),
    Note.DOUBTED: "Doubt[ about “{label}”][, which could change the answer{overturns:if}]: {doubt}",
    Note.WITHHELD: "No count is recommended until the doubt below is settled.",
    Note.MEASURE_NEXT: "The answer hangs on {open:ranks}. To narrow that, time {gpus}" + TO_RUN,
    Note.MEASURE_AGAIN: "The answer hangs on the noise at {open:ranks}. To narrow that, time it more often" + TO_RUN,
    Note.MEASURE_LINK: (
        "To predict {open:ranks}, measure the link between two nodes, and give that study to --link: {command}"
    ),
    Note.NONE_EFFICIENT: "Nothing fits: no count keeps the efficiency floor.",
    Note.NONE_FITS: "Nothing fits, up to {gpus}. The fastest, {fastest}.[ The cheapest, {cheapest}.]",
    Note.MISFIT: (
        "{option.gpus:ranks}[ with “{option.label}”{variant:if}], takes {option:at_least}{option.wall_s:duration} "
        "and [costs "
        "{option.cost:,.2f}][{gpu_hours:hours}], and misses the {option.misses:and_the}"
    ),
}
