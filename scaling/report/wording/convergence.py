"""The words for the notes on training runs, and a plan that uses them."""

from scaling.analysis.convergence.notes import ConvergenceNote
from scaling.analysis.findings.codes import Code

WORDS: dict[Code, str] = {
    ConvergenceNote.CRITICAL_BATCH: (
        "The critical batch, at which the target takes twice the least work, is {batch:rounded} ({low:rounded} to "
        "{high:rounded})."
    ),
    ConvergenceNote.CRITICAL_OPEN: (
        "The runs leave the critical batch open.[ It is above {low:rounded}: run larger batches.][ It is below "
        "{high:rounded}: run smaller batches.][ Run more sizes, further apart, and more seeds.{neither:if}]"
    ),
    ConvergenceNote.TOO_FEW_SIZES: "Fewer than two batch sizes reached the target, so there is no critical batch yet.",
    ConvergenceNote.NEVER_REACHED: (
        "{runs} run{runs:plural} at a global batch of {batches:list} never reached the target, and so only set a lower "
        "bound on the work"
    ),
    ConvergenceNote.WILD_RUNS: "a run that lies far from the others was left out, at a global batch of {batches:list}",
    ConvergenceNote.SMALL_BATCHES: "batches below {batch} do not follow the law, so it was fitted from there on",
    ConvergenceNote.LAW_MISFITS: (
        "the runs lie about {misfit:.0%} from the law, so its critical batch and its work at other sizes are rough"
    ),
    ConvergenceNote.LR_RULE: (
        "the learning rate was scaled by the rule {rule} from a global batch of {goal.base_batch}[, with "
        "{goal.warmup_steps} steps of warm-up][. An untuned rate can make a batch size look worse than it is: try "
        "converge.lr_search{untuned:if}]"
    ),
    ConvergenceNote.TRAINED_ON: "the model was evaluated on clips that it trains on, which only checks the pipeline",
    ConvergenceNote.DIVERGED: "{runs} run{runs:plural} diverged: try smaller factors in converge.lr_search",
    ConvergenceNote.OTHER_PROBLEM: (
        "{runs} earlier launch(es) had another model, code, target or rule, and were left out"
    ),
    ConvergenceNote.OTHER_MODEL: "the training runs are of {theirs}, and the timings of {ours}",
    ConvergenceNote.BEYOND_THE_RUNS: (
        "the trained range is global batches of {smallest:,} to {largest:,}. Outside it the work is the law's "
        "estimate, and no count is recommended"
    ),
    ConvergenceNote.WORK_AT_BATCH: "the work that you gave was taken to be what a global batch of {batch:,} needs",
    ConvergenceNote.NO_TIME_TO_TARGET: (
        "for times and costs, give --samples with the work[ at a global batch of {batch:,}]"
    ),
    ConvergenceNote.STOPS_PAYING: (
        "More GPUs stop paying at {count.gpus:ranks}, with {count.speedup:.1f} times the baseline's "
        "throughput and {count.speedup_to_target:.1f} times its speed to the target.[ No larger count, up to "
        "{largest}, gets there sooner.{never:if}][ {gpus} get there {sooner:.2f} times sooner than that, at "
        "{dearer:.1f} times the cost.]"
    ),
    ConvergenceNote.STILL_PAYS: (
        "More GPUs still pay at {count.gpus:ranks}, the largest count with a figure in the trained range: it has "
        "{count.speedup:.1f} times the baseline's throughput, and {count.speedup_to_target:.1f} times its speed to the "
        "target."
    ),
    ConvergenceNote.PAYING_UNKNOWN: (
        "Fewer than two counts lie in the trained range, so it is not known where more GPUs stop paying."
    ),
    ConvergenceNote.BASELINE_UNTRAINED: (
        "the baseline lies outside the trained range, so each efficiency and its interval rest on the law's estimate "
        "of the baseline's work. To measure that, {how}"
    ),
    ConvergenceNote.UNTRAINED: (
        "that global batch lies outside the trained range of {smallest:,} to {largest:,}. To settle it, {how}."
    ),
    ConvergenceNote.TRAIN_FIRST: "No count is recommended yet. The answer hangs on {gpus:ranks}, but {untrained}",
    ConvergenceNote.MAY_DO_BETTER: "{advice} By the law alone {gpus:ranks} would do better, but {untrained}",
    ConvergenceNote.TRAIN_IN_STUDY: (
        "repeat the scaling.converge command of the study {source} with converge.batches={batch}"
    ),
    ConvergenceNote.TRAIN_FOR_TABLE: "train to the target at a global batch of {batch:,}, and add that run to {source}",
}
