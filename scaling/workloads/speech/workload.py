"""The workload of a speech model: its loader of clips, its loss, its units of work and its evaluation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from scaling.data.audio import decode_into
from scaling.data.clips import Clip
from scaling.data.decoded import DecodedAudio
from scaling.data.sampler import BucketSampler, Draw, OnePass
from scaling.errors import UsageError
from scaling.workloads.contract import Context, Workload
from scaling.workloads.speech.batches import CLIP_NORM, ReadClip, SpeechBatch, audio_work, ctc_loss, load_batch
from scaling.workloads.speech.scoring import error_rates, split_held_out

EVALUATION_BATCH_SIZE = 16


def speech_workload(
    ctx: Context,
    model: nn.Module,
    optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer],
    count_flops: Callable[[Sequence[int]], float] | None = None,
) -> Workload:
    """Return the workload that trains `model` with the CTC loss on the clips of `ctx.subset`.

    `count_flops` takes the lengths of a batch's clips, in audio samples, and returns the operations of its step.
    """
    if ctx.subset is None:
        raise UsageError("A speech model needs the data group's clips. Set model.uses_data=true.")
    training_clips = ctx.subset.clips
    evaluation_clips: list[Clip] = []
    if ctx.held_out is not None:
        training_clips, evaluation_clips = split_held_out(ctx.subset.clips, ctx.held_out)

    sampler = BucketSampler(
        [clip.samples for clip in training_clips],
        ctx.subset.bucket_samples,
        micro_batch=ctx.batch_size,
        accumulation=ctx.accumulation,
        rank=ctx.rank,
        world_size=ctx.world_size,
        seed=ctx.seed,
        warmup=ctx.warmup,
    )
    read: ReadClip = decode_into
    if ctx.decoded_file:
        read = DecodedAudio(ctx.subset.clips, Path(ctx.decoded_file)).read_into
    longest_text = max(len(clip.text) for clip in training_clips)
    loader = DataLoader(
        _BatchDataset(training_clips, longest_text, read),
        batch_size=None,  # the sampler draws whole batches
        sampler=OnePass(sampler) if ctx.epochs else sampler,
        num_workers=ctx.loader_workers,
        pin_memory=ctx.device.type == "cuda",
    )

    def work(batch: SpeechBatch) -> dict[str, float]:
        amounts = audio_work(batch)
        if count_flops:
            amounts["flops"] = count_flops(batch.audio_lengths.tolist())
        return amounts

    def evaluate(trained: nn.Module) -> dict[str, float]:
        return error_rates(trained, _evaluation_batches(evaluation_clips, read, ctx.device))

    return Workload(
        model,
        loader,
        ctc_loss,
        optimizer,
        work,
        samples=lambda batch: len(batch.audio),
        clip_norm=CLIP_NORM,
        samples_per_epoch=len(training_clips),
        imbalance=None if ctx.epochs else sampler.imbalance,
        evaluate=evaluate if evaluation_clips else None,
    )


@dataclass(frozen=True)
class _BatchDataset(Dataset[SpeechBatch]):
    """A data set whose items are whole batches, and whose indices are the sampler's draws."""

    clips: Sequence[Clip]
    longest_text: int  # every batch's text is padded to this length, so that a bucket has one shape
    read: ReadClip

    def __getitem__(self, draw: Draw) -> SpeechBatch:
        clips = [self.clips[index] for index in draw.clips]
        return load_batch(clips, draw.padded_samples, self.longest_text, self.read)


def _evaluation_batches(clips: Sequence[Clip], read: ReadClip, device: torch.device) -> Iterator[SpeechBatch]:
    """Yield the clips in batches on the device, each padded to its longest clip."""
    for start in range(0, len(clips), EVALUATION_BATCH_SIZE):
        group = clips[start : start + EVALUATION_BATCH_SIZE]
        longest_samples = max(clip.samples for clip in group)
        yield load_batch(group, longest_samples, read=read).to(device)
