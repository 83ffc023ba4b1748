"""What a timing table's column holds, by its header.

A header with a word that is not known here is left unread: `GPU time` and `ideal speedup` must not be taken for ours.
"""

import re
import unicodedata
from dataclasses import dataclass

# Of several, the first is read.
MEASURES = ("samples_per_s", "samples_per_s_per_gpu", "seconds", "speedup", "step_seconds", "steps_per_s")
NAMING = ("label", "workload", "hardware")
PRICES = ("price_per_hour", "price_per_gpu_hour")
BATCHES = ("batch_size", "global_batch_size")
ROLES = (
    *("gpus", "nodes", "gpus_per_node", *MEASURES, *BATCHES, "sync_seconds"),
    *(*NAMING, *PRICES, "joules", "unit", "ignore"),
)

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
_COUNT = r"(?:(?:total|n|nb|no|nr|num|number|#)(?: of)? )*(?:{})(?: (?:count|num|number|n|#|used|total))?"
_GPUS = "n?gpus?|gpu s|gpu cards|devices|device(?= count)|cards|(?:cpu )?ranks|accelerators|nprocs?|procs|processes"
_SAMPLES = "samples?|images?|imgs?|im|examples?|sequences?|seqs?|sentences?|utterances?|utts?|clips?|items?|records?"
_SAMPLES += "|tokens?|tok|words?|frames?"
_UNITS = {"tokens": "tokens?|tok", "images": "images?|imgs?|im", "words": "words?", "frames": "frames?"}
_UNITS |= {"sequences": "sequences?|seqs?", "sentences": "sentences?", "utterances": "utterances?|utts?"}
_STEPS = "steps?|it|its|iters?|iterations?|batch(?:es)?|minibatch(?:es)?|updates?"
_PER_GPU = r"\b(?:per|each) (?:gpu|device|card|rank|worker|process|replica|accelerator)\b"
_PLAIN = "total|overall|aggregate|global|all|train|training|mean|avg|average|median|measured|actual|speed|in|of"
_TIMES = "time|duration|elapsed|runtime|walltime|wallclock|wall|latency"
# Rows that differ only in these are repeats.
_ASIDE = (
    r"|#|n|no|id|index|idx|row|unnamed \d+|(?:repeat|rep|run|trial|seed|launch|job)(?: (?:id|no|number|#))?|launches"
    r"|date|timestamp|notes?|comments?|remarks?|host(?:name)?|.*\b(?:efficiency|loss|accuracy|std|stdev|ideal)\b.*"
)
_NAMES = {
    "unit": "units?",
    "label": "label|name|series|curve|config(uration)?|variant|experiment|setup|precision|framework|backend|mode",
    "workload": "workload|model(?: name)?|network|task|benchmark|dataset",
    "hardware": r"hardware|machine|system|platform|cluster|(gpu|device|instance|accelerator)( type| name| model)?",
}


@dataclass(frozen=True)
class Meaning:
    role: str
    unit: float | None = None  # in seconds or joules; for a rate, the seconds that it is per


def words_of(header: str) -> str:
    """ "Images/sec (perGPU)" is "images per sec per gpu"."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])(?!Wh|J\b)", " ", unicodedata.normalize("NFKC", header[:200])).casefold()
    return " ".join(re.findall(r"[^\W\d_]+|\d+|[#%]", text.replace("/", " per ").replace("\u00d7", " x ")))


def meaning_of(header: str) -> Meaning | None:
    """`GPU` on its own is taken for the count, and its cells may say otherwise."""
    words = words_of(header)
    counts = {
        "gpus": f"{_GPUS}|replicas|workers|world size",
        "nodes": "n?nodes?",
        "gpus_per_node": f"(?:{_GPUS}) per node",
    }
    for role, pattern in counts.items():
        if re.fullmatch(_COUNT.format(pattern), words):
            return Meaning(role)
    if re.fullmatch(
        rf"(?:(?:{_PLAIN}|relative) )*(?:speed ?up|acceleration)(?: (?:factor|ratio|rate|x|(?:vs|over) 1.*))*", words
    ):
        return Meaning("speedup")
    if found := re.fullmatch(rf"(?:energy )?({'|'.join(JOULES)})", words):
        return Meaning("joules", JOULES[found[1]])
    if meaning := _price(header, words) or _rate(words) or _time(words) or _batch(words) or _sync(words):
        return meaning
    if re.fullmatch(_ASIDE, words):
        return Meaning("ignore")
    return next((Meaning(role) for role, pattern in _NAMES.items() if re.fullmatch(pattern, words)), None)


def unit_of(text: str) -> str | None:
    """What a rate counts, where its header or its cell says so."""
    return next((unit for unit, pattern in _UNITS.items() if re.search(rf"\b({pattern})\b", words_of(text))), None)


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
    of_steps = re.search(rf"\b({_STEPS}|latency)\b", words)
    known = rf"{_TIMES}|{_UNIT}|{_PLAIN}|clock|real|run|taken|per|for|to|a|an|one|1|"
    known += _STEPS if of_steps else r"epochs?|\d+"
    if not (units or re.search(rf"\b({_TIMES})\b", words)) or not _only(words, known) or words in ("m", "d", "min"):
        return None
    if re.search(rf"\bper ({_UNIT})\b|^min ", words) and not re.search(rf"\b({_TIMES}) per ({_UNIT})$|^min per", words):
        return None  # a rate, or the least of several times. But "time / s" is in seconds
    if re.search(r"\b(steps|iters|iterations|batches|updates) (s|sec)\b", words):
        return None
    return Meaning("step_seconds" if of_steps else "seconds", units[0] if 0 < len(units) < 3 else None)  # not hh:mm:ss


def _batch(words: str) -> Meaning | None:
    """A bare `batch` may number the rows."""
    size = "(?:train )?(?:(?:mini ?)?batch ?size|bsz?)"
    if re.fullmatch(rf"(?:global|total|effective) (?:{size}|batch)", words):
        return Meaning("global_batch_size")
    rest, per_gpu = re.subn(rf"{_PER_GPU}|\blocal\b", "", words)
    return Meaning("batch_size") if re.fullmatch(size + "|batch" * per_gpu, rest.strip()) else None


def _sync(words: str) -> Meaning | None:
    found = re.fullmatch(rf"(?:sync|all ?reduce wait)(?: time)?(?: in)?(?: ({_UNIT}))?", words)
    return Meaning("sync_seconds", SECONDS.get(found[1])) if found else None


def _only(words: str, known: str) -> bool:
    return all(re.fullmatch(known, word) for word in words.split())
