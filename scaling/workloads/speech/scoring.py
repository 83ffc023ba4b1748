"""Greedy CTC decoding, and the word and character error rates."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from torch import nn

from scaling.data.clips import ALPHABET, BLANK, Clip
from scaling.errors import UsageError

if TYPE_CHECKING:
    from scaling.workloads.speech.batches import SpeechBatch

MOST_CLIPS = 256  # that are evaluated on


def held_out(clips: Sequence[Clip], share: float) -> tuple[list[Clip], list[Clip]]:
    """Those to train on and to evaluate on, the same for every seed. With a share of 0, the latter are trained on."""
    count = min(MOST_CLIPS, max(1, round(share * len(clips))) if share else len(clips))
    scored = {clips[place * len(clips) // count]: None for place in range(count)}
    if not (trained := [clip for clip in clips if clip not in scored or not share]):
        raise UsageError("No clip is left to train on. Give more clips, or use converge.held_out=0.")
    return trained, list(scored)


def greedy_decode(best_classes: Iterable[int]) -> str:
    """The text of a CTC path: merge runs, then drop blanks."""
    return "".join(ALPHABET[label - 1] for label, _ in itertools.groupby(best_classes) if label != BLANK)


def error_rates(model: nn.Module, batches: Iterable["SpeechBatch"]) -> dict[str, float]:
    import jiwer

    said, heard = [], []
    for batch in batches:
        logits, frames = model(batch.audio, batch.audio_lengths.tolist())
        paths, texts = logits.argmax(2).T.tolist(), batch.text.tolist()
        heard += [greedy_decode(path[:count]) for path, count in zip(paths, frames.tolist(), strict=True)]
        said += ["".join(ALPHABET[label - 1] for label in text if label != BLANK) for text in texts]
    return {"wer": float(jiwer.wer(said, heard)), "cer": float(jiwer.cer(said, heard))}
