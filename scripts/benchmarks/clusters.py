"""The law's errors on real clusters and on smooth tables. SCALING_TEST_DATA names the folder with both."""

import os
from pathlib import Path

from benchmarks.bench import Bench
from scaling.analysis.forecast.law import CALIBRATED
from tests import clusters


def run(bench: Bench) -> None:
    if not os.environ.get("SCALING_TEST_DATA"):
        print("Not measured: SCALING_TEST_DATA must name a folder with clusters/step-times.csv and tables/.")
        return
    shared = Path(os.environ["SCALING_TEST_DATA"])
    known = {given: clusters.cases(shared, given) for given in clusters.GIVEN}
    bench.figure("Fitted to all four clusters", f"{clusters.calibrate(known['steps'])}; in use: {CALIBRATED}")
    for left_out in clusters.LEFT_OUT:
        fits = clusters.calibrations(known["steps"], left_out)
        for given, cases in known.items():
            results = [(case, case.result(fits[case.cluster, case.model])) for case in cases]
            score = clusters.score(result for _, result in results)
            met = score.error <= 0.15 and score.held >= 0.8 and score.width <= 0.65
            bench.target(f"{left_out} left out, from {given}", str(score), "15%, 80%, 65%", met)
            for cluster in dict.fromkeys(case.cluster for case in cases) if given == "steps" else ():
                bench.figure(
                    f"  {cluster}", str(clusters.score(one for case, one in results if case.cluster == cluster))
                )
    hidden = clusters.cases(shared, "steps", crossing=True)
    bench.figure("With the layout withheld", str(clusters.score(case.result(with_layout=False) for case in hidden)))
    tests = clusters.smooth_tables(shared)
    mean, held = sum(abs(test.error) for test in tests) / len(tests), sum(test.held for test in tests)
    figure = f"mean error {mean:.1%}, worst {max(abs(test.error) for test in tests):.1%}; {held} of {len(tests)} held"
    bench.target("Smooth tables", figure, "7%, and all held", mean <= 0.07 and held == len(tests))
