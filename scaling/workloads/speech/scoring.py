"""Evaluating a speech model: the held-out clips, greedy CTC decoding, and the word and character error rates."""

import itertools
from collections.abc import Iterable, Sequence

from torch import nn

from scaling.data.clips import Clip, decode
from scaling.errors import UsageError
from scaling.workloads.speech.batches import SpeechBatch

MAX_EVALUATION_CLIPS = 256


def split_held_out(clips: Sequence[Clip], share: float) -> tuple[list[Clip], list[Clip]]:
    """Split the clips into those to train on and those to evaluate on, and return both lists.

    The fraction `share` is held out for evaluation, but at most MAX_EVALUATION_CLIPS. These are evenly spaced, and so
    the same for every seed. With a share of 0, nothing is held out, and the model is evaluated on training clips.
    """
    wanted = max(1, round(share * len(clips))) if share else len(clips)
    count = min(wanted, MAX_EVALUATION_CLIPS)
    evenly_spaced = [clips[index * len(clips) // count] for index in range(count)]
    evaluation_clips = list(dict.fromkeys(evenly_spaced))  # a manifest may list a clip twice
    held_out = set(evaluation_clips) if share else set()
    training_clips = [clip for clip in clips if clip not in held_out]
    if not training_clips:
        raise UsageError("No clip is left to train on. Give more clips, or use converge.held_out=0.")
    return training_clips, evaluation_clips


def greedy_decode(best_classes: Iterable[int]) -> str:
    """Return the text that each frame's likeliest class spells under CTC: merge repeats, then drop blanks."""
    # groupby merges the repeats, and `decode` drops the blanks.
    return decode(label for label, _ in itertools.groupby(best_classes))


def error_rates(model: nn.Module, batches: Iterable[SpeechBatch]) -> dict[str, float]:
    """Transcribe the batches with the model, and return its word and character error rates as "wer" and "cer"."""
    import jiwer

    references = []
    hypotheses = []
    for batch in batches:
        logits, frames = model(batch.audio, batch.audio_lengths.tolist())  # (time, batch, classes)
        best_classes = logits.argmax(2).T.tolist()  # (batch, time)
        for classes, real_frames in zip(best_classes, frames.tolist(), strict=True):
            hypotheses.append(greedy_decode(classes[:real_frames]))
        references += [decode(labels) for labels in batch.text.tolist()]
    return {"wer": float(jiwer.wer(references, hypotheses)), "cer": float(jiwer.cer(references, hypotheses))}
