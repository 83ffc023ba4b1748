"""What MLflow should hold of a study's searches: a parent for each, and its trials under it."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

from scaling.record.keys import as_typed_value
from scaling.record.searches import Search, load_searches
from scaling.record.store import Study
from scaling.report.mlflow.runs import WantedRun, launch_run, summary_run, with_sandbox_label


def tuning_runs(study: Study) -> Iterator[WantedRun]:
    for search in load_searches(study.folder):
        trials = [
            (run, trial) for run in study.trials if (trial := run.spec.origin.trial) and trial.tuning == search.id
        ]
        if not (trials := [(run, trial) for run, trial in trials if run.result.status != "running"]):
            continue

        def write(folder: Path, search: Search = search) -> None:
            (folder / "tuned.json").write_text(json.dumps(search.outcome, indent=1), encoding="utf-8")

        outcome, runs = search.outcome, [run for run, _ in trials]
        figures = dict(zip(("gain_ci_low", "gain_ci_high"), outcome.get("gain_ci") or (), strict=False))
        figures |= {name: outcome.get(name) for name in ("gain", "search_gpu_hours")}
        parent = summary_run(
            study,
            runs,
            search.id,
            kind="tuning",
            name=f"Tuning: {runs[0].spec.title}",
            remarks=[outcome.get("message", "It has not ended.")],
            params={"overrides": " ".join(outcome.get("overrides", ())) or "none", "allow": ",".join(search.allowed)},
            metrics=[(name, value, 0) for name, value in figures.items() if value is not None],
            write_artifacts=write,
        )
        yield parent
        for run, trial in trials:
            changes = " ".join(f"{key}={as_typed_value(value)}" for key, value in trial.changes.items()) or "as it is"
            wanted, name = launch_run(run, None), f"{'Proof' if trial.proves else 'Trial'}: {changes}"
            # A parent that is written again has another id, so its trials are too.
            tags, version = wanted.tags | {"scaling.kind": "trial"}, f"{wanted.version} {parent.version}"
            yield dataclasses.replace(
                wanted, name=with_sandbox_label(name, [run]), tags=tags, version=version, parent=parent.key
            )
