"""Two CPU ranks on the sandbox's two nodes, over a link of 200 Mbit/s."""

from benchmarks import sandbox
from benchmarks.bench import Bench

REMEDIES = {
    "as it is": [],
    "fp16, accumulation=16": ["ddp.compression=fp16", "accumulation=16"],
    "powersgd, accumulation=4": ["ddp.compression=powersgd", "accumulation=4"],
}


def run(bench: Bench) -> None:
    if not sandbox.is_there():
        return
    study = ["gpus=[1,2]", "device=cpu", *sandbox.REAL_MODEL, *bench.data(), "warmup=3", "diagnose=false"]
    study += ["repeats=1", "steps=1"] if bench.quick else [f"repeats={bench.rounds}", "time_cap_s=10"]
    efficiency = {}
    with sandbox.running() as shape:
        shape("200mbit")
        for name, remedy in REMEDIES.items():
            (curve,) = bench.study(*study, *remedy, inside=sandbox.TWO_NODES)
            one, two = curve["points"]
            efficiency[name], interval = two["efficiency"], two["efficiency_ci"]
            rates = f"{one['samples_per_s']:.2f} and {two['samples_per_s']:.2f} samples/s"
            within = f" ({interval[0]:.0%} to {interval[1]:.0%})" if interval else ""
            print(f"{curve['parameters']:,} parameters, {name}: {rates}, {efficiency[name]:.1%}{within}", flush=True)
    before, after = efficiency.pop("as it is"), max(efficiency.values())
    figure = f"from {before:.1%} to {after:.1%}"
    bench.target("Efficiency on 2 CPU ranks", figure, "from under 50% to over 90%", before < 0.5 and after > 0.9)
