"""Watched jobs as text: a row for each, where their steps go, their pauses, and where a stalled one is."""

import itertools
from collections.abc import Sequence

from scaling.analysis.curves.summary import LOST_PHASES, WatchedJob
from scaling.analysis.findings.jobs import pause_words
from scaling.analysis.phrases import joined
from scaling.analysis.units import duration
from scaling.record.watched.facts import RankPlace
from scaling.report.sections import Section, Table
from scaling.report.tables import UNKNOWN, figure, known_columns, ranks_name

MAX_JOBS_SHOWN = 20  # The newest. summary.json has all.
MAX_PLACES_SHOWN = 8
MAX_HOSTS_NAMED = 4


def jobs_section(jobs: Sequence[WatchedJob]) -> Section:
    """Return the section on a study's watched jobs."""
    shown = jobs[-MAX_JOBS_SHOWN:]
    lines = []
    if len(shown) < len(jobs):
        lines.append(f"These are the newest {len(shown)} of {len(jobs)} jobs. summary.json has all.")
    for job in shown:
        if job.pauses:
            kinds = [_capitalized(pause_words(kind)) for kind in job.pauses]
            lines.append(f"{job.name} pauses. {joined(kinds, '. ')}.")
        if job.reason:
            what = "failed on" if job.state == "failed" else "was recorded only in part."
            lines.append(f"{job.name} {what} {job.reason}")
    stalls = [f"{stall_length(job)} {stall_places(job)}" for job in shown if job.stall]
    return Section("Watched jobs", tables=[_jobs_table(shown), _parts_table(shown)], lines=lines, findings=stalls)


def stall_length(job: WatchedJob) -> str:
    """Return the sentence that says for how long a job has not stepped."""
    assert job.stall
    verb = "has taken" if job.state == "stalled" else "had, when it last reported, taken"
    return f"{job.name} {verb} no step for {duration(job.stall.quiet_s)}."


def stall_places(job: WatchedJob) -> str:
    """Return the sentences that say which ranks of a stalled job are behind, and where each is."""
    stall = job.stall
    assert stall
    sentences = []
    if not any(place.is_behind for place in stall.places) and job.gpus > 1:
        sentences.append("No rank is behind the others.")
    sentences += [_place_sentence(place) for place in stall.places[:MAX_PLACES_SHOWN]]
    if len(stall.places) > MAX_PLACES_SHOWN:
        sentences.append("summary.json has the other ranks.")
    return " ".join(sentences)


def _place_sentence(place: RankPlace) -> str:
    """Return a sentence such as "Behind: rank 3 (node2), after step 120, in read (data.py:40)."."""
    hosts = joined(place.hosts) if len(place.hosts) <= MAX_HOSTS_NAMED else f"{len(place.hosts)} hosts"
    who = f"rank {_ranges(place.ranks)} ({hosts})"
    text = f"Behind: {who}" if place.is_behind else _capitalized(who)
    text += f", after step {place.steps_done:,}"
    if place.is_silent:
        return f"{text}, has stopped reporting, so it is frozen or gone."
    return f"{text}, in {place.location}." if place.location else f"{text}."


def _ranges(numbers: Sequence[int]) -> str:
    """Return ascending numbers with each run of them as a range, as in "0-2, 5"."""
    ranges = []
    for _, members in itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [number for _, number in members]
        ranges.append(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}")
    return joined(ranges)


def _jobs_table(jobs: Sequence[WatchedJob]) -> Table:
    """Return a table of each job's state, rate and start-up."""
    has_tokens = all(job.tokens_per_s for job in jobs if job.samples_per_s)
    columns = {
        "Job": [job.name for job in jobs],
        "State": [job.state for job in jobs],
        ranks_name(jobs[-1].device): [str(job.gpus) for job in jobs],
        "Steps": [f"{job.steps:,}" for job in jobs],
        "Tokens/s" if has_tokens else "Samples/s": [
            figure(job.tokens_per_s if has_tokens else job.samples_per_s) for job in jobs
        ],
        "Step": [_time_or_unknown(job.step_s) for job in jobs],
        "Start-up": [_time_or_unknown(job.startup_s) for job in jobs],
    }
    return known_columns(columns, text_columns=2)


def _parts_table(jobs: Sequence[WatchedJob]) -> Table:
    """Return a table of the share of each job's step that goes to each part, and of its drift and its slow rank."""
    counted = [job for job in jobs if job.parts_s]
    columns = {"A step of": [job.name for job in counted]}
    for part in LOST_PHASES:
        columns[part.capitalize()] = [_share_of_step(job, part) for job in counted]
    columns["Slow rank"] = [UNKNOWN if job.slow_rank is None else str(job.slow_rank) for job in counted]
    columns["Drift"] = [f"{job.drift:+.0%}" if job.drift else UNKNOWN for job in counted]
    return known_columns(columns, text_columns=1)


def _share_of_step(job: WatchedJob, part: str) -> str:
    seconds = (job.parts_s or {}).get(part)
    if seconds is None or not job.step_s:
        return UNKNOWN
    return f"{round(100 * seconds / job.step_s)}%"


def _time_or_unknown(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else duration(seconds)


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]
