"""How often the 95% intervals of simulated studies hold the truth. A window that is called short counts too."""

from benchmarks.bench import Bench
from tests.simulation import PARTS, Scene, simulate

HEALTHY = {
    "2% jitter": Scene(),
    "3% jitter on slow steps, with 2% of drift": Scene(step_s=1.0, jitter=0.03, drift=0.02),
}
TROUBLED = {
    "10% jitter, 5% of drift and a slow link": Scene(jitter=0.1, drift=0.05, levels=0.02, link=0.3),
    "a pause of 12 steps in every 25": Scene(pause=12, every=25),
    "a pause of 15 steps in every 30 slow ones": Scene(step_s=0.5, pause=15, every=30),
    "a pause of 10 steps at random, once in 40": Scene(pause=10, every=40, at_random=True),
    "a pause of 20 steps in every 150": Scene(pause=20, every=150, alone_too=True),
}
OUT_OF_REACH = {"the same, but only on several ranks, where no launch looks for it": Scene(pause=20, every=150)}


def run(bench: Bench) -> None:
    for name, scene in (HEALTHY | TROUBLED).items():
        found = simulate(scene, 20 if bench.quick else 1000 * bench.rounds)
        held, short = [found[part] for part in ("speedup", *PARTS)], found.get("short_window", 0)
        figure = ", ".join(f"{part} {share:.1%}" for part, share in zip(("speedup", *PARTS), held, strict=True))
        met = min(held) >= 0.93 and (max(held) <= 0.97 or short > 0.05)
        bench.target(name, f"{figure}; short window in {short:.1%}", "93 to 97%, or a short window", met)
        if name in HEALTHY:
            bench.target(f"{name}: a finding", f"{found['any finding']:.1%}", "under 5%", found["any finding"] < 0.05)
    for name, scene in OUT_OF_REACH.items():
        bench.figure(name, f"speedup {simulate(scene, 20)['speedup']:.1%}")
