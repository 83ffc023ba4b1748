"""Works out what a timing table's column holds, from its header.

Other words beside a figure's name are its variant, as in `Throughput (FP32)`, unless they make it another figure, as
in `GPU time` and `ideal speedup`. Most patterns here match a header's words, as `words_of` writes them.
"""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from scaling.importers.tables import patterns
from scaling.importers.tables.patterns import JOULES

# Groups of roles. Of several measures in one table, the first is read.
MEASURES = ("samples_per_s", "samples_per_s_per_gpu", "seconds", "speedup", "step_seconds", "steps_per_s")
SAMPLE_RATES = ("samples_per_s", "samples_per_s_per_gpu")
RATES = (*SAMPLE_RATES, "steps_per_s")
PER_STEP = ("step_seconds", "steps_per_s")
TIMES = ("seconds", "step_seconds", "sync_seconds")
RATIOS = ("speedup", "efficiency")
FIGURES = (*MEASURES, "efficiency")
TOTAL_COUNTS = ("gpus", "nodes")
COUNTS = (*TOTAL_COUNTS, "gpus_per_node")
NAMING = ("label", "workload", "hardware")
PRICES = ("price_per_hour", "price_per_gpu_hour")
BATCHES = ("batch_size", "global_batch_size")
ROLES = (*COUNTS, *FIGURES, *BATCHES, "sync_seconds", *NAMING, *PRICES, "joules", "unit", "ignore")

SECONDS = patterns.SECONDS
MAX_HEADER_LENGTH = 200  # The rest of a longer header is not looked at.
_SCALES = {"thousand": 1e3, "million": 1e6, "billion": 1e9, "k": 1e3, "m": 1e6}
_SUPERSCRIPTS = str.maketrans({"³": "^3", "⁶": "^6", "⁹": "^9"})


class Meaning(NamedTuple):
    """What a column holds."""

    role: str = "unknown"  # or "setting", or one of ROLES
    unit: float | None = None  # in seconds or joules; for a rate, the seconds that it is per
    variant: str = ""  # the "FP32" of "Throughput (FP32)"
    scale: float = 1.0  # 1000 for a figure in thousands


def without_position(name: str) -> str:
    """Return the name without the "(column 3)" or "(line 5)" that is added where two columns share it."""
    return patterns.POSITION.sub("", name)


def without_mlflow_prefix(header: str) -> str:
    """Return the header without the "metrics." or "params." that an export of MLflow puts before it."""
    return patterns.MLFLOW_PREFIX.sub("", header)


def words_of(header: str) -> str:
    """Return the header as plain words in lower case: "Images/sec (perGPU)" gives "images per sec per gpu"."""
    text = unicodedata.normalize("NFKC", without_position(header)[:MAX_HEADER_LENGTH])
    text = patterns.CAMEL_CASE_JOINT.sub(" ", text).casefold()
    text = text.replace("/", " per ").replace("\u00d7", " x ")
    return " ".join(patterns.WORD.findall(text))


def is_mlflow_export(header: Sequence[str]) -> bool:
    """Return whether the header is that of a table of runs from MLflow's UI or API."""
    return {"run id", "start time"} <= set(map(words_of, header))


def names_each_gpu(header: str) -> bool:
    """Return whether the header says that its figures are each GPU's, as "img/s per GPU" does."""
    return bool(patterns.PER_GPU.search(words_of(header)))


def names_all_gpus(header: str) -> bool:
    """Return whether the header says that its figures are of all GPUs together, as "total img/s" does."""
    return bool(patterns.ALL_GPUS.search(words_of(header)))


def counted_unit(text: str) -> str | None:
    """Return what the rate in a header or a cell counts, such as "tokens" or "images", or None if it does not say."""
    words = words_of(text)
    for unit, spellings in patterns.COUNTED_UNITS.items():
        if re.search(rf"\b({spellings})\b", words):
            return unit
    return None


@functools.lru_cache(maxsize=10_000)
def meaning_of(header: str) -> Meaning:
    """Return what a column holds, going by its header alone.

    "Throughput (FP32), in thousands" gives the role "samples_per_s", the variant "FP32" and the scale 1000. `GPU` on
    its own is taken for the number of GPUs, though the caller may find from the cells that it is their model.
    """
    header = without_mlflow_prefix(without_position(header)[:MAX_HEADER_LENGTH])
    # A rate's scale is written in more ways than a time's, so try the header as each in turn. A scale counts only if
    # the rest of the header then names a measure of the kind that was tried.
    for as_rate in (True, False):
        unscaled, scale = split_scale(header, of_rate=as_rate)
        meaning = _unscaled_meaning(unscaled)
        is_rate = meaning.role in RATES
        if scale != 1 and meaning.role in MEASURES and is_rate == as_rate:
            return meaning._replace(scale=scale)
    return _unscaled_meaning(header)


def split_scale(header: str, *, of_rate: bool) -> tuple[str, float]:
    """Return the header without a scale such as `(1e3)` or `in thousands`, and that scale, or 1 if it has none.

    Only in the header of a rate can the scale be a prefix, k or M.
    """
    text = without_position(header).translate(_SUPERSCRIPTS)
    match = patterns.SCALE.search(text)
    if not match or (match["prefix"] and not of_rate):
        return header, 1.0
    before = text[: match.start()]
    if match["exponent"]:
        exponent = int(match["exponent"])
        # The 1e-3 of "lr=1e-3" is a setting's value, and not a scale. So is any negative power beside a rate.
        if patterns.ENDS_IN_SETTING.search(before) or (of_rate and exponent < 0):
            return header, 1.0
        scale = 10.0**exponent
    elif match["zeros"]:
        scale = 10.0 ** match["zeros"].count("0")
    else:
        scale = _SCALES[(match["word"] or match["prefix"]).lower()]
    return before + text[match.end() :], scale


def _unscaled_meaning(header: str) -> Meaning:
    """Return what a column holds, from a header that has no scale such as "in thousands".

    Try the whole header as a known name. Then try it as a measure with extra words, its variant, as in "img/s (FP32)".
    Anything else is a training setting, a column to ignore, or unknown.
    """
    meaning = _plain_meaning(header)
    if meaning:
        return meaning

    figure_name, variant = _split_variant(header)
    figure = _plain_meaning(figure_name)
    if figure and figure.role in FIGURES:
        # Some extra words make it another quantity, as in "ideal speedup" and "eval time".
        if patterns.MAKES_ANOTHER_FIGURE.fullmatch(words_of(variant.replace("/", " "))):
            return Meaning("ignore")
        return figure._replace(variant=variant)

    # A header such as "batch 64" names one run, and not a column of batch sizes, so mask those words.
    words = patterns.SETTING_WITH_VALUE.sub("variant", words_of(header))
    if patterns.SETTING.fullmatch(words):
        return Meaning("setting")
    if patterns.IGNORED.fullmatch(words):
        return Meaning("ignore")
    return Meaning("unknown")


def _split_variant(header: str) -> tuple[str, str]:
    """Return the words of a header that name a figure, and the rest: "img/s (FP32)" gives "img/s" and "FP32"."""
    text = patterns.GAP.sub(" ", unicodedata.normalize("NFKC", header))
    figure_name = " ".join(patterns.FIGURE_NAME.findall(text))
    rest = patterns.FIGURE_NAME.sub(" ", text)
    rest = patterns.EMPTY_BRACKETS.sub(" ", rest)
    rest = " ".join(rest.split()).strip(" -\u2013:,/]")
    variant = patterns.AROUND_VARIANT.sub(r"\1", rest).strip()
    return figure_name, variant


def _plain_meaning(header: str) -> Meaning | None:
    """Return the meaning of a header all of whose words are understood, or None."""
    words = words_of(header)
    for role, pattern in patterns.ROLE_NAMES.items():
        if not re.fullmatch(pattern, words):
            continue
        last_word = words.split()[-1]
        if role == "joules":
            return Meaning(role, JOULES.get(last_word))
        if role == "sync_seconds":
            return Meaning(role, SECONDS.get(last_word))
        return Meaning(role)
    return _price_meaning(header, words) or _rate_meaning(words) or _time_meaning(words)


def _price_meaning(header: str, words: str) -> Meaning | None:
    """Return the meaning of a header that names a price, such as "$/h" or "cost per GPU hour", or None.

    `words` is the header in lower case, without signs and with "per" for a slash.
    """
    rest = patterns.PER_GPU_BEFORE_HOUR.sub("per gpu per ", words)
    rest, per_gpu_mentions = patterns.PER_GPU.subn("", rest)
    rest, hourly_mentions = patterns.HOURLY.subn("", rest)
    if not _has_only_words(rest, patterns.PRICE_WORDS):
        return None
    # Any word that is left is one for money, such as "cost" or "usd".
    names_money = bool(rest.split() or patterns.CURRENCY_SIGN.search(header))
    is_price = bool(hourly_mentions) or "price" in rest  # A bare "cost" may be that of a whole run.
    if not (names_money and is_price):
        return None
    return Meaning("price_per_gpu_hour" if per_gpu_mentions else "price_per_hour")


def _rate_meaning(words: str) -> Meaning | None:
    """Return the meaning of words that name a rate, such as "images per sec", "it per s" or "throughput", or None."""
    words, per_gpu_mentions = patterns.PER_GPU.subn("", words)
    words = " ".join(words.split())
    sample_role = "samples_per_s_per_gpu" if per_gpu_mentions else "samples_per_s"
    rate = patterns.RATE.search(words)
    if not rate:
        if patterns.BARE_RATE.search(words) and _has_only_words(words, patterns.BARE_RATE_WORDS):
            return Meaning(sample_role, 1.0)
        return None

    if not _has_only_words(words.replace(rate[0], ""), patterns.WORDS_BESIDE_RATE):
        return None
    unit_s = SECONDS[rate["per"] or "s"]
    if not patterns.STEP.fullmatch(rate["counted"]):
        return Meaning(sample_role, unit_s)
    # Steps per GPU make no sense, since all GPUs step together. Without a "per", as in "step_s", it is a time.
    if per_gpu_mentions or not rate["per"]:
        return None
    return Meaning("steps_per_s", unit_s)


def _time_meaning(words: str) -> Meaning | None:
    """Return the meaning of words that name a time, such as "epoch time min" or "ms per step", or None."""
    units_s = [SECONDS[word] for word in words.split() if word in SECONDS]
    words = patterns.ARTICLE.sub("", words)
    if not units_s and not patterns.TIME_NAME.search(words):
        return None
    if patterns.NAMES_STEP.search(words):
        role = "step_seconds"
        allowed_words = patterns.STEP_TIME_WORDS
    else:
        role = "seconds"
        allowed_words = patterns.RUN_TIME_WORDS
    if not _has_only_words(words, allowed_words) or _only_looks_like_time(words):
        return None
    # Under "mm:ss" a time starts with minutes. Under "hh:mm:ss" it may lack its hours, so the first unit says nothing.
    first_unit_applies = len(units_s) in (1, 2)
    return Meaning(role, units_s[0] if first_unit_applies else None)


def _only_looks_like_time(words: str) -> bool:
    """Return whether a header's words contain a unit of time, and yet do not name a duration.

    Examples are the model "h 100", the rates "steps s" and "epochs per hour", and the minimum "min time". "time per s"
    (from "time/s") and "min per epoch" do name durations.
    """
    if words == "min" or patterns.MODEL_NAME.fullmatch(words) or patterns.STEPS_A_SECOND.search(words):
        return True
    return bool(patterns.RATE_OR_MINIMUM.search(words)) and not patterns.TIME_WITH_PER.search(words)


def _has_only_words(words: str, allowed: re.Pattern[str]) -> bool:
    """Return whether each of the words matches the pattern. True if there are none."""
    return all(allowed.fullmatch(word) for word in words.split())
