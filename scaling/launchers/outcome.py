"""How a launch ended, from its ranks' files: the real error, and not torchrun's page about it."""

import contextlib
import re
import signal
import time

from scaling.study.records import RecordError, load
from scaling.study.result import RankReport, Result
from scaling.study.spec import Spec
from scaling.study.store import RunFiles

LOG_TAIL_BYTES = 1 << 16


def read_reports(files: RunFiles, spec: Spec) -> list[RankReport]:
    reports = []
    for rank in range(spec.gpus):
        with contextlib.suppress(RecordError):  # not written yet
            reports.append(load(files.rank(rank), RankReport))
    return reports


def judge(files: RunFiles, spec: Spec, exit_code: int, cut_short: Result | None) -> Result:
    reports = read_reports(files, spec)
    results = [report.result for report in reports if report.result]
    if len(results) == spec.gpus:  # every window is whole, whatever happened on the way out
        return Result("ok", None, time.time(), results)
    if cut_short:
        return cut_short

    with files.log.open("rb") as log:
        log.seek(max(0, files.log.stat().st_size - LOG_TAIL_BYTES))
        tail = log.read().decode(errors="replace")
    failures = {report.rank: report.failure for report in reports if report.failure}
    for rank, code in _own_deaths(tail):
        if rank not in failures:  # a killed rank leaves no word, and its peers blame the connection
            return Result("failed", f"rank {rank} {_describe_exit(code, spec)}", time.time())
    if failures:
        rank, failure = min(failures.items(), key=lambda item: item[1].unix_s)
        advice = f" {_memory_advice(spec)}" if failure.status == "oom" else ""
        return Result(failure.status, f"rank {rank}: {failure.reason.rstrip('.')}.{advice}", time.time())
    return Result("failed", f"torchrun {_describe_exit(exit_code, spec)}", time.time())


def _own_deaths(log: str) -> list[tuple[int, int]]:
    """From torchrun's report, each rank and its exit code, but for those that torchrun itself ended."""
    ended_by_torchrun = set(re.findall(r"Sending process (\d+) closing signal", log))
    deaths = re.findall(r"rank +: (\d+) \(local_rank: \d+\)\s+exitcode +: (-?\d+) \(pid: (\d+)\)", log)
    return [(int(rank), int(code)) for rank, code, pid in deaths if pid not in ended_by_torchrun]


def _describe_exit(code: int, spec: Spec) -> str:
    if code == -signal.SIGKILL:
        return f"was killed (SIGKILL), as happens when the host runs out of memory. {_memory_advice(spec)}"
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})."
    return f"exited with code {code} and left no result."


def _memory_advice(spec: Spec) -> str:
    return f"Try batch_size={spec.micro_batch // 2}." if spec.micro_batch > 1 else "Try a smaller model."
