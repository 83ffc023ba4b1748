"""How a launch ended, from its ranks' and nodes' files: the real error, and not torchrun's page about it."""

import contextlib
import dataclasses
import re
import signal
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from scaling.record.result import NodeReport, RankFailure, RankReport, RankResult, Result
from scaling.record.script import ended_early, launcher_in
from scaling.record.serial import RecordError, load
from scaling.record.spec import Spec
from scaling.record.store import RunFiles, quote_log

T = TypeVar("T")

MAX_GROUPS_SHOWN = 3  # of ranks, in the message about a stall
SILENT_S = 3.0  # A rank whose last report is this much older than the newest counts as silent.
LOST_A_PEER = re.compile(r"(closed|reset) by peer|Read error|Broken pipe|remote process exited", re.IGNORECASE)
RANK_SIGNALLED = re.compile(r"(?:failed \(exitcode:|exits with return code =) (-\d+)")  # by torchrun and by DeepSpeed


class RankExit(NamedTuple):
    """A rank, and the code that it exited with."""

    rank: int
    code: int  # A negative code is a signal.


def read_reports(files: RunFiles) -> dict[int, RankReport]:
    """Return the latest report of each rank that has written one, by rank."""
    return _read_numbered(files.ranks, RankReport)


def read_nodes(files: RunFiles) -> dict[int, NodeReport]:
    """Return the report of each node that has written one, by the node's number, with the failures of its tasks."""
    nodes = _read_numbered(files.nodes, NodeReport)
    for path in sorted(files.nodes.glob("task-*.json")):
        with contextlib.suppress(RecordError):
            task = load(path, NodeReport)
            node = nodes.get(task.node, task)
            exit_codes = node.exit_codes | task.exit_codes
            nodes[task.node] = dataclasses.replace(node, exit_codes=exit_codes, error=node.error or task.error)
    return nodes


def task_report_path(files: RunFiles, first_rank: int) -> Path:
    """Return the path at which a task says how its ranks failed. A node has several tasks if each rank is one."""
    return files.nodes / f"task-{first_rank}.json"


def _read_numbered(folder: Path, kind: type[T]) -> dict[int, T]:
    """Return the readable records in a folder's files 0.json, 1.json and so on, in order and by number."""
    records = {}
    for path in folder.glob("[0-9]*.json"):  # listing a folder makes NFS look again for files that were not there
        with contextlib.suppress(RecordError):
            records[int(path.stem)] = load(path, kind)
    return dict(sorted(records.items()))


def judge(files: RunFiles, spec: Spec, exit_code: int, cut_short: Result | None) -> Result:
    """Return the result of a launch that has ended, from its files. `cut_short` is why we ended it, if we did.

    It is "ok" if every rank finished its timed window, even where something failed after that.
    """
    reports = read_reports(files)
    nodes = read_nodes(files)
    results = [report.result for report in reports.values() if report.result]
    if len(results) == spec.gpus:
        return Result("ok", None, time.time(), results)
    learned = [report.learning for report in reports.values() if report.learning]  # in a run of scaling.converge
    if len(learned) == spec.gpus:
        return Result("ok", None, time.time(), learning=learned[0])
    failure = cut_short or _failure(files, spec, exit_code, reports, nodes)
    # Each rank stores its timed window as soon as that ends. If all did, only the extra passes after it have failed.
    finished = {result.rank: result for result in results}
    try:
        windows = [finished.get(rank) or load(files.window(rank), RankResult) for rank in range(spec.gpus)]
    except RecordError:  # Some rank did not finish its timed window.
        return failure
    return Result("ok", failure.reason, time.time(), windows)


def _failure(
    files: RunFiles, spec: Spec, exit_code: int, reports: Mapping[int, RankReport], nodes: Mapping[int, NodeReport]
) -> Result:
    """Return the result of a failed launch, which names its likeliest cause.

    A killed rank reports nothing, its peers blame the connection or, under NCCL, abort, and torchrun then ends the rest
    with SIGTERM. So the causes are tried in order, from the one that is least likely to follow from another.
    """
    failures = _failures_by_time(reports)
    silent_exits = _silent_exits(nodes, reported_ranks=set(failures))

    # 1. A rank died without a report, and not in a way that another rank's death brings about.
    for rank, code in silent_exits:
        if code not in (-signal.SIGTERM, -signal.SIGABRT):
            return _failed(f"{_rank_label(rank, spec, nodes)} {_describe_exit(code, spec)}", code)
    # 2. A rank reported an error of its own.
    for rank, failure in failures.items():
        if not LOST_A_PEER.search(failure.reason):
            return _reported_failure(rank, failure, spec, nodes)
    # 3. What started the ranks has failed.
    for node in nodes.values():
        if node.error:
            return _launcher_failure(files, spec, node)
    # 4. A rank aborted, or was the only one to end without a report.
    for rank, code in silent_exits:
        if code == -signal.SIGABRT or len(silent_exits) == 1:
            return _failed(f"{_rank_label(rank, spec, nodes)} {_describe_exit(code, spec)}")
    # 5. The ranks only reported that they lost their connection.
    if failures:
        rank, failure = next(iter(failures.items()))
        return _failed(f"{_rank_label(rank, spec, nodes)} {_describe_lost_peer(failure, spec)}")
    # 6. A script left by os._exit, which gives us no chance to report.
    if spec.model.kind.has_own_loop and exit_code == 0:
        steps_done = max((report.steps_done for report in reports.values()), default=0)
        return _failed(ended_early(spec, steps_done))
    return _failed(f"The launch {_describe_exit(exit_code, spec)} {quote_log(files.log)}".strip(), exit_code)


def _launcher_failure(files: RunFiles, spec: Spec, node: NodeReport) -> Result:
    """Return the result of a launch whose ranks reported no error of their own, and whose launcher failed on a node.

    The user's own launcher tells only its log why, and how its ranks ended.
    """
    launcher = launcher_in(spec.model)
    if launcher is None:
        return _failed(f"{spec.place.runtime.launcher} on {node.names[0]}: {node.error}")
    where = f"{launcher.name} on {node.names[0]}"
    with contextlib.suppress(OSError):
        signalled = RANK_SIGNALLED.search(files.log.read_text(errors="replace"))
        if signalled:
            code = int(signalled[1])
            return _failed(f"{where}: a rank {_describe_exit(code, spec)}", code)
    return _failed(f"{where}: {node.error} {quote_log(files.log)}".strip())


def _failures_by_time(reports: Mapping[int, RankReport]) -> dict[int, RankFailure]:
    """Return the failure of each rank that reported one, by rank, with the earliest failure first."""
    failures = {rank: report.failure for rank, report in reports.items() if report.failure}
    ranks_by_time = sorted(failures, key=lambda rank: failures[rank].unix_s)
    return {rank: failures[rank] for rank in ranks_by_time}


def _reported_failure(rank: int, failure: RankFailure, spec: Spec, nodes: Mapping[int, NodeReport]) -> Result:
    """Return a launch's result from the failure that a rank reported. It names the rank that is to blame."""
    culprit = rank if failure.culprit is None else failure.culprit
    reason = f"{_rank_label(culprit, spec, nodes)}: {failure.reason.rstrip('.')}."
    if failure.status == "oom":
        reason += f" {_memory_advice(spec)}"
    return Result(failure.status, reason, time.time(), recurs=failure.recurs)


def _describe_lost_peer(failure: RankFailure, spec: Spec) -> str:
    """Return the words that follow a rank's name to say that it lost its connection to another rank."""
    text = f"lost a peer, which left no word: {failure.reason:.600}"
    # NCCL has the same words for a peer that died and for a network that does not work.
    if spec.place.nodes > 1 and spec.device == "cuda":
        text += " Check NCCL_SOCKET_IFNAME, and try NCCL_DEBUG=INFO."
    return text


def _silent_exits(nodes: Mapping[int, NodeReport], reported_ranks: set[int]) -> list[RankExit]:
    """Return the rank and the exit code of each rank that failed without reporting why."""
    exits = []
    for node in nodes.values():
        for rank, code in node.exit_codes.items():
            if int(rank) not in reported_ranks:
                exits.append(RankExit(int(rank), code))
    return exits


def _describe_no_start(spec: Spec, nodes: Mapping[int, NodeReport]) -> str:
    """Return a text that says which nodes are missing, or what else may be wrong, when no rank has started."""
    absent = [str(node) for node in range(spec.place.nodes) if node not in nodes]
    if absent and spec.place.nodes > 1:
        return f"node {', '.join(absent)} never started"
    launcher = launcher_in(spec.model)
    if launcher:
        return f"{launcher.name} started no rank, and may be waiting for more nodes. {launcher.count_advice}".rstrip(
            "."
        )
    if spec.place.nodes == 1:
        return "no rank started"
    return "no rank started. A firewall may keep the nodes from connecting"


def describe_stall(spec: Spec, reports: Mapping[int, RankReport], nodes: Mapping[int, NodeReport]) -> str:
    """Return a text that says what the ranks of a stalled launch are doing, such as "rank 2 is silent".

    Ranks in the same state are grouped. The smallest group comes first, since the others usually wait for it.
    """
    if not reports:
        return _describe_no_start(spec, nodes)
    newest = max(report.unix_s for report in reports.values())
    groups = defaultdict(list)
    for rank in range(spec.gpus):
        if rank not in reports:
            groups["not started"].append(rank)
        elif newest - reports[rank].unix_s > SILENT_S:
            groups["silent"].append(rank)
        elif reports[rank].stuck_at:
            groups[f"in {reports[rank].stuck_at}"].append(rank)
        else:
            groups["running"].append(rank)
    # Of two groups of one size, that in the backward pass is likelier to be only waiting for the other.
    states = sorted(groups, key=lambda state: (len(groups[state]), "backward" in state))
    parts = []
    for state in states[:MAX_GROUPS_SHOWN]:
        ranks = groups[state]
        parts.append(f"rank {ranks[0]} is {state}" if len(ranks) == 1 else f"{len(ranks)} ranks are {state}")
    return "; ".join(parts)


def _failed(reason: str, exit_code: int = 1) -> Result:
    """Return a failed result, which counts as killed if the exit code is that of SIGKILL."""
    return Result("failed", reason, time.time(), killed=exit_code == -signal.SIGKILL)


def _rank_label(rank: int, spec: Spec, nodes: Mapping[int, NodeReport]) -> str:
    """Return "rank 3" for a message, or "rank 3 on HOST" if the launch has several nodes and the host is known."""
    if spec.place.nodes == 1 or rank >= spec.gpus:  # The user's launcher may have started too many.
        return f"rank {rank}"
    # `spec.layout` has the number of ranks on each node, and ranks are numbered node by node.
    node_of_rank = []
    for node, ranks in enumerate(spec.layout):
        node_of_rank += [node] * ranks
    report = nodes.get(node_of_rank[rank])
    return f"rank {rank} on {report.names[0]}" if report else f"rank {rank}"


def _describe_exit(code: int, spec: Spec) -> str:
    """Return the words that follow a process's name to say how it ended. A negative code is a signal."""
    if code == -signal.SIGKILL:
        return f"was killed (SIGKILL), as happens when the host runs out of memory. {_memory_advice(spec)}"
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})."
    return f"exited with code {code} and left no result."


def _memory_advice(spec: Spec) -> str:
    """Return what to try after a launch has run out of memory."""
    if spec.timing.search_for_ranks:  # This is the search for batch_size=max, which tries smaller sizes by itself.
        return "Another process may be using the same memory."
    batch = spec.training.micro_batch
    smaller = f"Try batch_size={batch // 2}." if batch > 1 else "Try a smaller model."
    return f"{smaller} python -m scaling.fit tells which counts and strategies fit."
