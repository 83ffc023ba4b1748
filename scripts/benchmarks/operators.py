"""What the speech models' CUDA branches ask of a GPU, counted without one."""

from benchmarks.bench import Bench
from scaling.workloads.ds2 import DeepSpeech2
from scaling.workloads.ds2_paddle import PaddleDeepSpeech2
from tests.operators import count_step, replayed


def run(bench: Bench) -> None:
    packed, padded = (DeepSpeech2(32, 2, 1024, 5, "lstm") for _ in range(2))
    for layer in padded.rnns:
        layer.padded_rnn = True
    models = {
        "ds2": (packed, (32, 256)),
        "ds2, tune.padded_rnn=true": (padded, (32, 256)),
        "ds2_paddle": (PaddleDeepSpeech2(32, 3, 2048, 3), (64,)),
        "ds2_paddle, tune.cuda_graphs=true": (PaddleDeepSpeech2(32, 3, 2048, 3, replayed), (64,)),
    }
    for name, (model, sizes) in models.items():
        for size in sizes:
            count = count_step(model, size)
            figure = f"{count.calls:,} calls, {count.kernels:,} launches, {count.bytes / 1e9:,.1f} GB"
            bench.figure(f"{name}, batch {size}", figure)
