"""`plan`."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from scaling.config.flags import Amount, read_flag, table_options
from scaling.console import say, warn
from scaling.errors import UsageError
from scaling.interface.calls import api_call
from scaling.interface.results import Result
from scaling.interface.sources import REQUEST_FILE, Location, distinct, output_folder, path_of, read_finished
from scaling.paths import last_study
from scaling.plan.inputs import READERS, plan_for, read_flags
from scaling.record.serial import write_atomically
from scaling.report.exports import worded
from scaling.report.plan_text import counts_of, plan_sections


@api_call()
def plan(
    source: Location | None = None,
    *,
    gpus: Iterable[int] | int | str | None = None,
    curve: str | int | None = None,
    tokens: Amount = None,
    samples: Amount = None,
    audio_hours: Amount = None,
    epochs: Amount = None,
    startup: str | None = None,
    pause: str | Sequence[str] | None = None,
    runs: Amount = None,
    margin: Amount = None,
    min_efficiency: Amount = None,
    deadline: str | None = None,
    budget: Amount = None,
    gpu_hours: Amount = None,
    price: Amount = None,
    bandwidth: str | None = None,
    link: Location | Sequence[Location] | None = None,
    local_bandwidth: str | None = None,
    gpus_per_node: Amount = None,
    batch_size: Amount = None,
    compression: str | None = None,
    convergence: Location | None = None,
    out: Location | None = None,
    **table: Any,
) -> Result:
    """Predicts counts that were not measured, and recommends one. The keywords are the command's flags."""
    keywords = locals()
    given: dict[str, Any] = {name: read_flag(name, keywords[name], str) for name in READERS}
    given["link"] = [str(path.absolute()) for path in distinct([link] if link else [])]
    given["pause"] = [pause] if isinstance(pause, str) else list(map(str, pause or ()))
    given["convergence"] = convergence and str(path_of(convergence).absolute())
    flags, path = read_flags(given), last_study() if source is None else path_of(source)
    summary = read_finished(path, table_options(table | {"gpus_per_node": gpus_per_node})).summary
    made = plan_for(summary, flags)
    if made.needs.is_request or out or convergence:
        from scaling.report.files import write_summary  # matplotlib is slow to import

        try:
            folder = output_folder(out or (path if path.is_dir() else None), [path], "summary")
            write_summary(summary, folder, made)
            write_atomically(folder / REQUEST_FILE, json.dumps({name: text for name, text in given.items() if text}))
            say(f"For the application: {folder / 'report.html'}, application.md and application.tex")
        except UsageError as error:  # the plan stands without its files
            warn(str(error))
    rows = [worded(one) | worded(option) | {"label": label} for label, one, option in counts_of(made)]
    return Result(made, plan_sections(made), rows)
