"""What a timing table's column holds, by its header.

Other words beside a figure's name are its variant, as in `Throughput (FP32)`, unless they make it another figure, as
in `GPU time` and `ideal speedup`.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

# Of several, the first is read.
MEASURES = ("samples_per_s", "samples_per_s_per_gpu", "seconds", "speedup", "step_seconds", "steps_per_s")
NAMING, COUNTS = ("label", "workload", "hardware"), ("gpus", "nodes", "gpus_per_node")
PRICES, BATCHES = ("price_per_hour", "price_per_gpu_hour"), ("batch_size", "global_batch_size")
TIMES, RATIOS = ("seconds", "step_seconds", "sync_seconds"), ("speedup", "efficiency")
ROLES = (*COUNTS, *MEASURES, "efficiency", *BATCHES, "sync_seconds", *NAMING, *PRICES, "joules", "unit", "ignore")

SECONDS = {
    **dict.fromkeys(("us", "μs", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "ss", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "mm", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hh", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86_400.0),
}
JOULES = {"j": 1.0, "joules": 1.0, "kj": 1e3, "wh": 3600.0, "kwh": 3.6e6}

_UNIT = "|".join(SECONDS)
_COUNT = r"((total|n|nb|no|nr|num|number|#)( of)? )*({})( (count|num|number|n|#|used|total))?"
CHIPS = "gpu|gcd|tpu|npu|hpu|xpu|chip|card|device|rank|accelerator"  # what a count may count
_GPUS = f"n?gpus?|gpu s|gpu cards|({CHIPS})s|device(?= count| num)|cpu ranks|nprocs?|procs|processes"
_UNITS = {"tokens": "tokens?|tok", "images": "images?|imgs?|im", "words": "words?", "frames": "frames?"}
_UNITS |= {"sequences": "sequences?|seqs?", "sentences": "sentences?", "utterances": "utterances?|utts?"}
_SAMPLES = "|".join([*_UNITS.values(), r"samples?|examples?|clips?|items?|records?"])
_SAMPLES += r"|(?<=throughput )(?!\w*flop|[kmg]i?b)\w+(?= per)"
_STEPS = "steps?|it|its|iters?|iterations?|batch(?:es)?|minibatch(?:es)?|updates?"
_PER_GPU = rf"\b(?:per|each) (?:{CHIPS}|worker|process|replica)\b"
_PLAIN = "total|overall|aggregate|global|all|train|training|mean|avg|average|median|measured|actual|speed|in|of"
_TIMES, _SIZE = "time|duration|elapsed|runtime|walltime|wallclock|wall|latency", "(train )?((mini ?)?batch ?size|bsz?)"
_OUTCOMES = r"efficiency|loss|accuracy|std|stdev|ideal|speed ?up|throughput|mem|memory|util|utili[sz]ation|mfu|power"
_PATTERNS = {
    "gpus": _COUNT.format(f"{_GPUS}|replicas|workers|world size"),
    "nodes": _COUNT.format("n?nodes?"),
    "gpus_per_node": _COUNT.format(f"({_GPUS})( num| count)? per node"),
    "efficiency": "((weak|strong|parallel|scaling) )*efficiency( %)?",
    "speedup": rf"(({_PLAIN}|relative|throughput|multi gpu|weak|strong) )*(speed ?up|acceleration|scaling)"
    "( (factor|ratio|rate|x|(vs|over) 1.*))*",
    "global_batch_size": f"(global|total|effective) ({_SIZE}|batch)",
    "batch_size": f"{_SIZE}|({_PER_GPU}|local) ({_SIZE}|batch)|({_SIZE}|batch) ({_PER_GPU}|local)",
    "sync_seconds": f"(sync|all ?reduce wait)( time)?( in)?( ({_UNIT}))?",
    "joules": f"(energy )?({'|'.join(JOULES)})",
    "unit": "units?",
    "label": "label|name|series|curve|config(uration)?|variant|experiment|setup|precision|framework|backend|mode",
    "workload": "workload|model( name| size)?|network|task|benchmark|dataset",
    "hardware": r"hardware|machine|system|platform|cluster|(gpu|device|instance|accelerator)( type| name| model)?",
}
_OTHERS = {  # A setting changes with the count as a matter of course. Rows that differ only in the rest are repeats.
    "setting": r".*\b(batch\w*|bsz?|accum\w*|workers|lr|learning rate)\b.*",
    "ignore": r"|#|n|no|id|index|idx|row|unnamed \d+|(repeat|rep|run|trial|seed|launch|job)( (id|no|number|#))?"
    rf"|launches|date|timestamp|notes?|comments?|remarks?|host(name)?|status|state|.*\b({_OUTCOMES}|time|scaling)\b.*",
}
_FIGURE = re.compile(  # in a header as it is written
    rf"(?i)\b(?:[^\W\d]+ ?(?:/|per\b) ?(?:{_UNIT}|{_STEPS}|epoch)|throughput|fps|speed.?up|efficiency|scaling"
    rf"|(?:(?:training|train|epoch|step) )?time(?: to train| per \w+)?)\b|(?:/ ?|\bper )(?:{CHIPS})\b"
    rf"|(?<=[(\[])(?:{_UNIT})(?=[)\]])|\b(?:multi.gpu|weak|strong)\b(?=.* scaling)"
)
_NO_VARIANT = (
    rf"[km]|.*\b({_OUTCOMES}|[cg]pus?|nodes?|per|thousands?|millions?|1000|target|expected|theoretical|linear|peak|ci"
    r"|eval\w*|val|valid\w*|test|inference|start|end|data|load\w*|compute|comm\w*|sync|wait|forward|backward)\b.*"
)
_SETTING_WITH_VALUE = r"\b(batch( size)?|[gm]?bsz?|accum\w*|workers|lr) \d+"  # "BS=64" names a variant
_POSITION = re.compile(r" \((?:column|line) \d+\)$")  # which `shape` adds to a name that two columns share
_SCALE = re.compile(
    r"(?i:(?<![\w.])(?:in )?(?:[x\u00d7*] ?)?(?:1e|10 ?(?:\^|\*\*) ?)(?P<exponent>[-+]?\d{1,2})\b"
    r"|(?<![\w.])(?:[x\u00d7*] ?1|in 1|1(?=[,.]?000s)|['\u2019])(?P<zeros>(?:[,.]?000)+)s?\b"
    r"|\b(?:in )?(?P<word>thousand|million|billion)s?\b)"
    # A prefix stands before what is counted, alone in brackets, or last: "k img/s", "Mtok/s", "(K)" and "tok/s, M".
    rf"|(?:(?<![\w./-])|(?<=_))(?P<prefix>[kKM])(?=[ _]?(?i:{_SAMPLES})[ _]?(?i:/|per)|[)\]]|$)"
)
_SCALES = {"thousand": 1e3, "million": 1e6, "billion": 1e9, "k": 1e3, "m": 1e6}
_SUPERSCRIPTS = str.maketrans({"³": "^3", "⁶": "^6", "⁹": "^9"})


class Meaning(NamedTuple):
    role: str = "unknown"  # or "setting", or one of ROLES
    unit: float | None = None  # in seconds or joules; for a rate, the seconds that it is per
    variant: str = ""
    scale: float = 1.0  # 1000 for a figure in thousands


def without_position(name: str) -> str:
    return _POSITION.sub("", name)


def words_of(header: str) -> str:
    """ "Images/sec (perGPU)" is "images per sec per gpu"."""
    text = unicodedata.normalize("NFKC", without_position(header)[:200])
    text = re.sub(r"(?<=[a-z])(?=[A-Z])(?!Wh|J\b)", " ", text).casefold()
    return " ".join(re.findall(r"[^\W\d_]+|\d+|[#%]", text.replace("/", " per ").replace("\u00d7", " x ")))


@functools.lru_cache(maxsize=10_000)
def meaning_of(header: str) -> Meaning:
    """`GPU` on its own is taken for the count, and its cells may say otherwise."""
    header = re.sub(r"^(metrics|params)\.", "", without_position(header)[:200])
    for of_rate in (True, False):
        unscaled, scale = split_scale(header, of_rate=of_rate)
        meaning = _unscaled_meaning(unscaled)
        if scale != 1 and meaning.role in MEASURES and ("per_s" in meaning.role) == of_rate:
            return meaning._replace(scale=scale)
    return _unscaled_meaning(header)


def split_scale(header: str, *, of_rate: bool) -> tuple[str, float]:
    """Return the header without a scale such as `(1e3)` or `in thousands`, and that scale. A rate's may be k or M."""
    text = without_position(header).translate(_SUPERSCRIPTS)
    found = _SCALE.search(text)
    if not found or (found["prefix"] and not of_rate):
        return header, 1.0
    if found["exponent"]:
        is_setting = re.search(r"(?i)(\b(lr|rate|eps|wd|decay|seq\w*|n)|[=:]) ?$", text[: found.start()])
        if is_setting or (of_rate and int(found["exponent"]) < 0):  # such as a learning rate
            return header, 1.0
        scale = 10.0 ** int(found["exponent"])
    elif found["zeros"]:
        scale = 10.0 ** found["zeros"].count("0")
    else:
        scale = _SCALES[(found["word"] or found["prefix"]).lower()]
    return text[: found.start()] + text[found.end() :], scale


def names_each_gpu(header: str) -> bool:
    return bool(re.search(_PER_GPU, words_of(header)))


def names_all_gpus(header: str) -> bool:
    return bool(re.search(r"\b(total|aggregated?|global|all gpus)\b", words_of(header)))


def _unscaled_meaning(header: str) -> Meaning:
    if meaning := _plain(header):
        return meaning
    spaced = re.sub(r"[_\s]+", " ", unicodedata.normalize("NFKC", header))
    rest = " ".join(re.sub(r"[(\[][\s,]*[)\]]", " ", _FIGURE.sub(" ", spaced)).split()).strip(" -\u2013:,/]")
    variant = re.sub(r"^with |^[(\[]([^()\[\]]*)[)\]]?$", r"\1", rest).strip()
    if (figure := _plain(" ".join(_FIGURE.findall(spaced)))) and figure.role in (*MEASURES, *RATIOS):
        is_other = re.fullmatch(_NO_VARIANT, words_of(variant.replace("/", " ")))
        return Meaning("ignore") if is_other else figure._replace(variant=variant)
    words = re.sub(_SETTING_WITH_VALUE, "variant", words_of(header))
    return Meaning(next((role for role, pattern in _OTHERS.items() if re.fullmatch(pattern, words)), "unknown"))


def unit_of(text: str) -> str | None:
    """What a rate counts, where its header or its cell says so."""
    return next((unit for unit, pattern in _UNITS.items() if re.search(rf"\b({pattern})\b", words_of(text))), None)


def _plain(header: str) -> Meaning | None:
    words = words_of(header)
    if role := next((role for role, pattern in _PATTERNS.items() if re.fullmatch(pattern, words)), None):
        return Meaning(role, {"joules": JOULES, "sync_seconds": SECONDS}.get(role, {}).get(words.split()[-1]))
    return _price(header, words) or _rate(words) or _time(words)


def _price(header: str, words: str) -> Meaning | None:
    rest, per_gpu = re.subn(_PER_GPU, "", re.sub(r"\bper gpu (?=h|hr|hour)", "per gpu per ", words))
    rest, hourly = re.subn(r"\bper (?:h|hr|hour)\b|\bhourly\b", "", rest)
    money = re.search(r"[$€£¥]", header) or rest.split()
    if money and _only(rest, "price|cost|rate|usd|eur|gbp|dollars|euros|in") and (hourly or "price" in rest):
        return Meaning(PRICES[bool(per_gpu)])
    return None


def _rate(words: str) -> Meaning | None:
    words, per_gpu = re.subn(_PER_GPU, "", words)
    words = " ".join(words.split())
    role = "samples_per_s_per_gpu" if per_gpu else "samples_per_s"
    if found := re.search(rf"\b({_SAMPLES}|{_STEPS}) (?:per ({_UNIT})|s|sec)\b", words):
        rest, of_steps = words.replace(found[0], ""), re.fullmatch(_STEPS, found[1])
        # "step_s" is a time, and each GPU's steps are everyone's.
        if not _only(rest, f"throughput|rate|{_PLAIN}") or (of_steps and (per_gpu or not found[2])):
            return None
        return Meaning("steps_per_s" if of_steps else role, SECONDS[found[2] or "s"])
    names = "throughput|ips|fps|sps"
    return Meaning(role, 1.0) if re.search(rf"\b({names})\b", words) and _only(words, f"{names}|{_PLAIN}") else None


def _time(words: str) -> Meaning | None:
    units = [SECONDS[word] for word in words.split() if word in SECONDS]
    of_steps = re.search(rf"\b({_STEPS}|latency)\b", words := re.sub(rf"\ban? (?=epoch|{_STEPS})", "", words))
    known = rf"{_TIMES}|{_UNIT}|{_PLAIN}|clock|real|run|taken|per|for|to|one|1|"
    known += _STEPS if of_steps else r"epochs?|\d+"
    if not (units or re.search(rf"\b({_TIMES})\b", words)) or not _only(words, known) or words == "min":
        return None
    if re.fullmatch(r"[\d ]*[a-z][\d ]*", words):
        return None  # a name, such as H100 or 125M
    if re.search(rf"\bper ({_UNIT})\b|^min ", words) and not re.search(rf"\b({_TIMES}) per ({_UNIT})$|^min per", words):
        return None  # a rate, or the least of several times. But "time / s" is in seconds
    if re.search(r"\b(steps|iters|iterations|batches|updates) (s|sec)\b", words):
        return None
    return Meaning("step_seconds" if of_steps else "seconds", units[0] if 0 < len(units) < 3 else None)  # not hh:mm:ss


def _only(words: str, known: str) -> bool:
    return all(re.fullmatch(known, word) for word in words.split())
