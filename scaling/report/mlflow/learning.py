"""What MLflow should hold of a study's training runs: each with its learning curves, and one for their law."""

import dataclasses
from pathlib import Path

from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.remarks import texts_of
from scaling.record.store import Run, Study
from scaling.report import plots
from scaling.report.convergence import learning_chart
from scaling.report.exports import as_json
from scaling.report.mlflow.runs import WantedRun, launch_run, summary_run


def learning_run(run: Run) -> WantedRun:
    attempts, metrics = run.result.learning.attempts if run.result.learning else [], []
    for attempt in attempts:
        which = f"/lr_x{attempt.lr_factor:g}" * (len(attempts) > 1)
        metrics += [
            (f"lr{which}", attempt.lr, 0),
            *[(f"steps_to_target{which}", attempt.steps, 0)] * (attempt.ending == "reached"),
        ]
        for name, values in attempt.values.items():
            metrics += [
                (name + which, value, step) for step, value in zip(attempt.at_steps[::-1], values[::-1], strict=False)
            ]
    wanted = launch_run(run, None)
    tags = wanted.tags | {"scaling.kind": "learning", "scaling.endings": ",".join(one.ending for one in attempts)}
    return dataclasses.replace(wanted, metrics=metrics, tags=tags)


def convergence_run(study: Study, found: Convergence) -> WantedRun:
    def write(folder: Path) -> None:
        (folder / "convergence.json").write_text(as_json(found), encoding="utf-8")
        with plots.style():
            if chart := learning_chart(found):
                (folder / "learning.png").write_bytes(plots.render(chart, "png"))

    metrics = [("samples_to_target", row.work, row.global_batch_size) for row in found.batches if row.reached]
    return summary_run(
        study,
        study.learning,
        "convergence",
        kind="convergence",
        name=f"Work to the target: {found.model}",
        remarks=["The step of samples_to_target is the global batch size.", *texts_of([found.message, *found.notes])],
        params={"model": found.model, "metric": found.metric, "target": found.target},
        metrics=metrics + ([("critical_batch", found.critical_batch, 0)] if found.critical_batch else []),
        write_artifacts=write,
    )
