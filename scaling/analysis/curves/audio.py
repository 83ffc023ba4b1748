"""A script's rate in seconds of audio: where it came from, why there is none, and stating it afterwards."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Point, Summary
from scaling.analysis.remarks import Remark
from scaling.record.model_kinds import kind_of_work
from scaling.record.work import Work


@dataclass(frozen=True)
class AudioStated(Remark):
    audio_s_per_sample: float

    def text(self) -> str:
        return f"a sample was taken to hold {self.audio_s_per_sample:,.10g} s of audio, as stated"


@dataclass(frozen=True)
class AudioNotMeasured(Remark):
    """A sampling rate was stated, and the clips of some launch could not be measured."""

    way_out: str  # A key or a flag.

    def text(self) -> str:
        return (
            "the clips could not be measured, since that needs waveforms as the model's input, with an attention_mask "
            f"or their lengths in the batch: give their mean length as {self.way_out}"
        )


def audio_notes(work: Work, points: Sequence[Point], stated: Mapping[str, float]) -> list[Remark]:
    """Return a note if a script's clips have a stated length, or if they should have been measured and were not."""
    if stated.get("audio_s"):
        return [AudioStated(stated["audio_s"])]
    if "model.sample_rate" in work and not all(point.audio_s_per_s for point in points):
        is_ours = kind_of_work(work).is_launched_by_us
        return [AudioNotMeasured("model.audio_s_per_sample" if is_ours else "--audio-s-per-sample")]
    return []


def why_no_audio_rate(curve: Curve) -> str:
    """Return the message for `plan --audio-hours` on a curve that has no rate in audio."""
    if not curve.points[0].samples_per_s:
        return f'--audio-hours needs a rate, and "{curve.label}" has none. For a table of seconds, use --epochs.'
    text = (
        f'--audio-hours needs a rate in audio, which "{curve.label}" lacks. Add the mean length of a clip, as '
        "--audio-s-per-sample SECONDS"
    )
    kind = kind_of_work(curve.work)
    if not kind.runs_as_command or "model.sample_rate" in curve.work:
        return f"{text}, or use --samples."
    if kind.is_launched_by_us:
        return f"{text}. Or run the script with model.audio_s_per_sample or, if it takes waveforms, model.sample_rate."
    return f"{text}. Or, if the model takes waveforms, watch the job with --sample-rate HZ."


def with_clip_length(summary: Summary, audio_s_per_sample: float) -> Summary:
    """Return the summary with each rate in audio worked out from that length of a sample."""
    curves = []
    for curve in summary.curves:
        points = []
        for point in curve.points:
            rate = audio_s_per_sample * point.samples_per_s if point.samples_per_s else None
            points.append(dataclasses.replace(point, audio_s_per_s=rate))
        notes = [note for note in curve.notes if not isinstance(note, AudioStated | AudioNotMeasured)]
        curves.append(dataclasses.replace(curve, points=points, notes=notes))
    return dataclasses.replace(summary, curves=curves)
