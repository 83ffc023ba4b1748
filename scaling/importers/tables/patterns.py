"""The words that people put in the headers of timing tables, as regular expressions for `headers.py`.

Unless its section says otherwise, a pattern matches plain words in lower case: "img per s" for the header "Img/s".
"""

import re

from scaling.record.durations import DAY_S, HOUR_S, MINUTE_S

# Units, in seconds and in joules.
SECONDS = {
    **dict.fromkeys(("us", "μs", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "ss", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "mm", "min", "mins", "minute", "minutes"), float(MINUTE_S)),
    **dict.fromkeys(("h", "hh", "hr", "hrs", "hour", "hours"), float(HOUR_S)),
    **dict.fromkeys(("d", "day", "days"), float(DAY_S)),
}
JOULES = {"j": 1.0, "joules": 1.0, "kj": 1e3, "wh": 3600.0, "kwh": 3.6e6}
COUNTED_UNITS = {  # what a rate may count, with its spellings
    "tokens": "tokens?|tok",
    "images": "images?|imgs?|im",
    "words": "words?",
    "frames": "frames?",
    "sequences": "sequences?|seqs?",
    "sentences": "sentences?",
    "utterances": "utterances?|utts?",
}

# Lists of words, from which the patterns below are built.
CHIPS = "gpu|gcd|tpu|npu|hpu|xpu|chip|card|device|rank|accelerator"  # what a count may count
_GPUS = f"n?gpus?|gpu s|gpu cards|({CHIPS})s|device(?= count| num)|cpu ranks|nprocs?|procs|processes"
_TIME_UNITS = "|".join(SECONDS)
_ANYTHING_IN_THROUGHPUT = r"(?<=throughput )(?!\w*flop|[kmg]i?b)\w+(?= per)"  # "throughput req per s", but no GB
_SAMPLES = "|".join([*COUNTED_UNITS.values(), "samples?|examples?|clips?|items?|records?", _ANYTHING_IN_THROUGHPUT])
_STEPS = "steps?|it|its|iters?|iterations?|batch(?:es)?|minibatch(?:es)?|updates?"
_PER_GPU = rf"\b(?:per|each) (?:{CHIPS}|worker|process|replica)\b"
_FILLERS = "total|overall|aggregate|global|all|train|training|mean|avg|average|median|measured|actual|speed|in|of"
_TIME_NAMES = "time|duration|elapsed|runtime|walltime|wallclock|wall|latency"
_BATCH_SIZE = "(train )?((mini ?)?batch ?size|bsz?)"
_OUTCOMES = r"efficiency|loss|accuracy|std|stdev|ideal|speed ?up|throughput|mem|memory|util|utili[sz]ation|mfu|power"


def _count_of(things: str) -> str:
    """Return a pattern for the header of a count of these things: "gpus", "number of gpus", "gpu count"."""
    return rf"((total|n|nb|no|nr|num|number|#)( of)? )*({things})( (count|num|number|n|#|used|total))?"


# Whole headers. Of the roles, the first that matches counts.
ROLE_NAMES = {
    "gpus": _count_of(f"{_GPUS}|replicas|workers|world size"),  # "num gpus"
    "nodes": _count_of("n?nodes?"),  # "node count"
    "gpus_per_node": _count_of(f"({_GPUS})( num| count)? per node"),  # "gpu num per node"
    "efficiency": "((weak|strong|parallel|scaling) )*efficiency( %)?",  # "scaling efficiency %"
    "speedup": (  # "weak scaling", "speedup vs 1 gpu"
        rf"(({_FILLERS}|relative|throughput|multi gpu|weak|strong) )*(speed ?up|acceleration|scaling)"
        "( (factor|ratio|rate|x|(vs|over) 1.*))*"
    ),
    "global_batch_size": f"(global|total|effective) ({_BATCH_SIZE}|batch)",  # "effective batch size"
    "batch_size": (  # "bs", "local batch", "batch per gpu"
        f"{_BATCH_SIZE}|({_PER_GPU}|local) ({_BATCH_SIZE}|batch)|({_BATCH_SIZE}|batch) ({_PER_GPU}|local)"
    ),
    "sync_seconds": f"(sync|all ?reduce wait)( time)?( in)?( ({_TIME_UNITS}))?",  # "sync time ms"
    "joules": f"(energy )?({'|'.join(JOULES)})",  # "energy kwh"
    "unit": "units?",
    "label": "label|name|series|curve|config(uration)?|variant|experiment|setup|precision|framework|backend|mode",
    "workload": "workload|model( name| size)?|network|task|benchmark|dataset",
    "hardware": r"hardware|machine|system|platform|cluster|(gpu|device|instance|accelerator)( type| name| model)?",
}
# A setting changes with the count as a matter of course: "grad accum", "lr".
SETTING = re.compile(r".*\b(batch\w*|bsz?|accum\w*|workers|lr|learning rate)\b.*")
SETTING_WITH_VALUE = re.compile(r"\b(batch( size)?|[gm]?bsz?|accum\w*|workers|lr) \d+")  # "bs 64" names a variant.
# Rows that differ only in such a column are repeats: "run id", "date", "peak memory".
IGNORED = re.compile(
    r"|#|n|no|id|index|idx|row|unnamed \d+|(repeat|rep|run|trial|seed|launch|job)( (id|no|number|#))?"
    rf"|launches|date|timestamp|notes?|comments?|remarks?|host(name)?|status|state|.*\b({_OUTCOMES}|time|scaling)\b.*"
)
# Beside a figure's name, these words are no variant: "ideal" in "ideal speedup", "eval" in "eval time".
MAKES_ANOTHER_FIGURE = re.compile(
    rf"[km]|.*\b({_OUTCOMES}|[cg]pus?|nodes?|per|thousands?|millions?|1000|target|expected|theoretical|linear|peak|ci"
    r"|eval\w*|val|valid\w*|test|inference|start|end|data|load\w*|compute|comm\w*|sync|wait|forward|backward)\b.*"
)

# Rates.
PER_GPU = re.compile(_PER_GPU)  # "per gpu", "each worker"
ALL_GPUS = re.compile(r"\b(total|aggregated?|global|all gpus)\b")
RATE = re.compile(rf"\b(?P<counted>{_SAMPLES}|{_STEPS}) (?:per (?P<per>{_TIME_UNITS})|s|sec)\b")  # "img per min"
WORDS_BESIDE_RATE = re.compile(f"throughput|rate|{_FILLERS}")
BARE_RATE = re.compile(r"\b(throughput|ips|fps|sps)\b")  # a rate that does not spell out its unit
BARE_RATE_WORDS = re.compile(f"throughput|ips|fps|sps|{_FILLERS}")
STEP = re.compile(_STEPS)  # "it", "batches"

# Times.
TIME_NAME = re.compile(rf"\b({_TIME_NAMES})\b")  # "elapsed"
NAMES_STEP = re.compile(rf"\b({_STEPS}|latency)\b")  # the "iter" of "ms per iter"
ARTICLE = re.compile(rf"\ban? (?=epoch|{_STEPS})")  # the "an" of "time for an epoch"
_TIME_WORDS = f"{_TIME_NAMES}|{_TIME_UNITS}|{_FILLERS}|clock|real|run|taken|per|for|to|one|1"
STEP_TIME_WORDS = re.compile(f"{_TIME_WORDS}|{_STEPS}")  # each word of "avg time per step ms"
RUN_TIME_WORDS = re.compile(rf"{_TIME_WORDS}|epochs?|\d+")  # each word of "time for 90 epochs"
MODEL_NAME = re.compile(r"[\d ]*[a-z][\d ]*")  # "h 100" and "125 m", which are not hours and minutes
STEPS_A_SECOND = re.compile(r"\b(steps|iters|iterations|batches|updates) (s|sec)\b")  # "steps s"
RATE_OR_MINIMUM = re.compile(rf"\bper ({_TIME_UNITS})\b|^min ")  # "epochs per hour", "min time"
TIME_WITH_PER = re.compile(rf"\b({_TIME_NAMES}) per ({_TIME_UNITS})$|^min per")  # "time per s", "min per epoch"

# Prices.
PER_GPU_BEFORE_HOUR = re.compile(r"\bper gpu (?=h|hr|hour)")  # in "usd per gpu hour"
HOURLY = re.compile(r"\bper (?:h|hr|hour)\b|\bhourly\b")
PRICE_WORDS = re.compile("price|cost|rate|usd|eur|gbp|dollars|euros|in")

# The patterns from here on match a header as it is written.
CURRENCY_SIGN = re.compile("[$€£¥]")
MLFLOW_PREFIX = re.compile(r"^(metrics|params)\.")  # in "params.gpus"
POSITION = re.compile(r" \((?:column|line) \d+\)$")  # which `shape.py` adds to a name that two columns share
CAMEL_CASE_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])(?!Wh|J\b)")  # inside "wallTime", but not "kWh" or "kJ"
WORD = re.compile(r"[^\W\d_]+|\d+|[#%]")  # letters, digits, or a sign that means something
GAP = re.compile(r"[_\s]+")
EMPTY_BRACKETS = re.compile(r"[(\[][\s,]*[)\]]")  # "()", "[ , ]"
AROUND_VARIANT = re.compile(r"^with |^[(\[]([^()\[\]]*)[)\]]?$")  # "with AMP" and "(AMP)", whose group is "AMP"
FIGURE_NAME = re.compile(
    rf"(?i)\b(?:[^\W\d]+ ?(?:/|per\b) ?(?:{_TIME_UNITS}|{_STEPS}|epoch)"  # "img/s", "ms per step"
    r"|throughput|fps|speed.?up|efficiency|scaling"
    r"|(?:(?:training|train|epoch|step) )?time(?: to train| per \w+)?)\b"  # "epoch time"
    rf"|(?:/ ?|\bper )(?:{CHIPS})\b"  # "/GPU"
    rf"|(?<=[(\[])(?:{_TIME_UNITS})(?=[)\]])"  # the "ms" of "(ms)"
    r"|\b(?:multi.gpu|weak|strong)\b(?=.* scaling)"  # the "Weak" of "Weak FP32 scaling"
)
SCALE = re.compile(
    r"(?i:(?<![\w.])(?:in )?(?:[x\u00d7*] ?)?(?:1e|10 ?(?:\^|\*\*) ?)(?P<exponent>[-+]?\d{1,2})\b"  # "1e3", "x10^6"
    r"|(?<![\w.])(?:[x\u00d7*] ?1|in 1|1(?=[,.]?000s)|['\u2019])(?P<zeros>(?:[,.]?000)+)s?\b"  # "x1000", "'000"
    r"|\b(?:in )?(?P<word>thousand|million|billion)s?\b)"  # "in thousands"
    # A prefix stands before what is counted, alone in brackets, or last: "k img/s", "Mtok/s", "(K)" and "tok/s, M".
    rf"|(?:(?<![\w./-])|(?<=_))(?P<prefix>[kKM])(?=[ _]?(?i:{_SAMPLES})[ _]?(?i:/|per)|[)\]]|$)"
)
ENDS_IN_SETTING = re.compile(r"(?i)(\b(lr|rate|eps|wd|decay|seq\w*|n)|[=:]) ?$")  # what precedes 1e-3 in "lr=1e-3"
