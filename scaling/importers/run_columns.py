"""What each column of a table of training runs holds, by its header."""

import re
from enum import Enum

from scaling.importers.tables.headers import meaning_of, without_mlflow_prefix, words_of


class Role(Enum):
    """What a column holds, in the words that messages use."""

    GLOBAL_BATCH = "the global batch"
    BATCH = "a batch, of each GPU or of all"
    BATCH_PER_GPU = "the batch of each GPU"
    ACCUMULATION = "the batches in a step"
    GPUS = "the count of GPUs"
    NODES = "the nodes, or their size"
    WORK = "the work to the target"
    REACHED = "whether the run reached the target"
    STATUS = "how the run ended"
    TARGET = "the target"
    LEARNING_RATE = "the learning rate"
    FINAL_VALUE = "the value at which the run ended"
    NAME = "a name"
    IRRELEVANT = "without bearing on the work"
    UNKNOWN = "not understood"


_WORK = re.compile(  # "epochs", "num steps to target"
    r"((num|number of|n|total|training|train|optimizer) )?(?P<unit>epoch|step|iter|iteration|update|sample|example)s?"
    r"(?P<to_target> (to|until) (\w+ )?(target|converge\w*))?"
)
_SIZE = r"(train )?((mini ?)?batch( ?size)?|bsz?)"
_QUALITY = r"loss|acc|accuracy|error|wer|cer|ppl|perplexity|bleu|f 1|map|auc|top \d|score|metric|value|quality"
_ARRIVED = r"reached|converged|hit|met|achieved|success(ful)?|succeeded"
_PATTERNS = {  # The first that matches counts.
    # "effective batch size"
    Role.GLOBAL_BATCH: rf"(global|total|effective) {_SIZE}|gbs",
    # "batch size"
    Role.BATCH: _SIZE,
    # "micro batch"
    Role.BATCH_PER_GPU: rf"(micro|device) ?{_SIZE}( per gpu)?|mbs",
    # "grad accum steps"
    Role.ACCUMULATION: r"((num|n) )?(grad(ient)? )?(accum\w*|(?<=grad )acc|acc(?= steps))( (steps|grad batches))?"
    r"|gas|update freq",
    # "converged", "hit target"
    Role.REACHED: rf"((is|has|did) )?(target )?({_ARRIVED}|reach|converge)( (the )?target)?",
    Role.STATUS: r"status|state|ending|outcome",
    # "val loss target"
    Role.TARGET: rf"((val|valid|validation|eval|test) )?(({_QUALITY}) )?(target|goal|threshold)"
    rf"( (val|valid|validation|eval|test))?( ({_QUALITY}))*( %)?",
    # "peak lr"
    Role.LEARNING_RATE: r"(\w+ )*(lr|learning ?rate)( (base|max|peak|init|initial|factor))?|eta|step ?size",
    # "best val accuracy"
    Role.FINAL_VALUE: rf"(final|best|last)( \w+)* ({_QUALITY})( %)?",
    # "seed", "run id", "gpu hours"
    Role.IRRELEVANT: r"#|no|id|index|idx|row|unnamed \d+|((random|rng) )?seed|(repeat|rep|run|trial|job)"
    r"( (id|no|number|#))?|date|timestamp|(start|end) time|notes?|comments?|remarks?|reason|host(name)?|user"
    r"|((wall|train|training) )?(time|hours|minutes|seconds|tokens) (to|until) (target|converge\w*)( \w+)?"
    r"|(gpu|node) hours|cost( usd)?",
    Role.NAME: r"(run )?name|label",
}
_OF_TIMING_TABLES = {
    "global_batch_size": Role.GLOBAL_BATCH,
    "batch_size": Role.BATCH_PER_GPU,  # A bare one has matched above.
    "gpus": Role.GPUS,
    "nodes": Role.NODES,
    "gpus_per_node": Role.NODES,
    **dict.fromkeys(
        ("hardware", "seconds", "step_seconds", "steps_per_s", "samples_per_s", "samples_per_s_per_gpu", "joules"),
        Role.IRRELEVANT,
    ),
}


def role_of(header: str) -> Role:
    """Return what the column with this header holds, in a table of training runs."""
    words = _header_words(header)
    if _WORK.fullmatch(words):
        return Role.WORK
    for role, pattern in _PATTERNS.items():
        if re.fullmatch(pattern, words):
            return role
    if words == "workers":  # They may be a data loader's workers, and not GPUs.
        return Role.UNKNOWN
    return _OF_TIMING_TABLES.get(meaning_of(header).role, Role.UNKNOWN)


def unit_of_work(header: str) -> str:
    """Return "samples", "steps" or "epochs": the unit in a header such as "iterations to target"."""
    unit = _match_work(header)["unit"]
    if unit in ("sample", "example"):
        return "samples"
    if unit == "epoch":
        return "epochs"
    return "steps"


def says_to_target(header: str) -> bool:
    """Return whether a header for an amount of training ends in words like "to target" or "until convergence"."""
    return bool(_match_work(header)["to_target"])


def _match_work(header: str) -> re.Match[str]:
    """Match a header that is known to name an amount of training, and return its groups `unit` and `to_target`."""
    match = _WORK.fullmatch(_header_words(header))
    assert match
    return match


def _header_words(header: str) -> str:
    """Return the header as plain words in lower case, without the prefix that an export of MLflow gives it."""
    return words_of(without_mlflow_prefix(header))
