"""The shares and findings of pipelines, whose steps come from a simulated GPipe schedule."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from scaling.analysis.curves.build import summarize_study
from scaling.record.jobs import load_study
from scaling.record.layout import Layout
from scaling.record.layout_evidence import Evidence, settle
from scaling.record.result import ScriptFacts, StepMarks
from scaling.report import charts, exports, tables
from scaling.report.mlflow import measurements
from tests.support import add_launch, change_ranks, summarized

STEPS = 20
MICRO_BATCHES = 4
SAMPLES = 16  # of a replica's step


def gpipe_ends_s(work_s, start_s, hop_s):
    """Return when each stage ends its last backward pass. A third of a stage's work is forward."""
    free_s = [start_s] + [0.0] * (len(work_s) - 1)
    stages = list(range(len(work_s)))
    for order, part in ((stages, 1 / 3), (stages[::-1], 2 / 3)):
        for _ in range(MICRO_BATCHES):
            arrival_s = 0.0
            for stage in order:
                free_s[stage] = max(free_s[stage], arrival_s) + part * work_s[stage] / MICRO_BATCHES
                arrival_s = free_s[stage] + hop_s
    return free_s


def add_pipeline(*replicas, input_s=0.0, hop_s=0.0, link_s=0.0, meets=False):
    """Store a launch, given each replica's seconds of work by stage. Only the first stage has a loader.

    A stage's ranks exchange gradients for `link_s`. With `meets`, all stages then meet in a collective.
    """
    ends_s = np.array([gpipe_ends_s(work_s, input_s, hop_s) for work_s in replicas])
    step_s = ends_s.max() + link_s
    gpus = ends_s.size
    changes = []
    for replica, stage in np.ndindex(ends_s.shape):
        own_s = replicas[replica][stage]
        loading_s = input_s if stage == 0 else 0.0
        wait_s = step_s - own_s - loading_s
        collectives_s = (ends_s.max() if meets else ends_s[:, stage].max()) - ends_s[replica, stage] + link_s
        marks = StepMarks(
            input_s=[loading_s] * STEPS,
            own_s=[own_s] * STEPS,
            wait_s=[wait_s] * STEPS,
            totals_s={"forward": own_s * STEPS / 3, "backward": 2 * own_s * STEPS / 3},
            unseen=["input"] if stage else [],
            transfer_s=[wait_s - collectives_s] * STEPS,
        )
        layout = Layout(pp=len(replicas[0]), replica=replica, stage=stage, micro_batches=MICRO_BATCHES)
        script = ScriptFacts("fp32", SAMPLES // MICRO_BATCHES, MICRO_BATCHES, False, 1, 0, False, layout=layout)
        window = {"step_s": [step_s] * STEPS, "window_s": step_s * STEPS, "samples": SAMPLES * STEPS}
        changes.append({"window": window | {"marks": vars(marks)}, "workload": {"script": dataclasses.asdict(script)}})
    files = add_launch("study", gpus, 100, steps=STEPS)
    change_ranks(files, *changes)
    return files


def only_curve():
    (curve,) = summarized().curves
    return curve


def messages_of(curve):
    return {finding.code: finding.message for finding in curve.findings}


def assert_parts(point, **expected_s):
    assert point.parts_s == pytest.approx(dict.fromkeys(point.parts_s, 0.0) | expected_s, abs=1e-6)


@pytest.mark.parametrize("meets", [False, True])
def test_the_bubble_is_the_share_pipeline_also_where_stages_meet_in_a_collective(meets):
    for stages in (1, 2, 4):
        add_pipeline([1.2 / stages] * stages, meets=meets)
    curve = only_curve()
    for point in curve.points:
        bubble = (point.gpus - 1) / (MICRO_BATCHES + point.gpus - 1)
        assert 1 - point.efficiency == pytest.approx(bubble)
        assert point.lost == pytest.approx(dict.fromkeys(point.lost, 0.0) | {"pipeline": bubble}, abs=1e-6)
    (finding,) = curve.findings
    assert finding.code == "pipeline_bubble"
    assert "43% of a step" in finding.message and "more micro-batches (up to 75% faster)" in finding.message


def test_a_later_stage_that_ends_its_window_early_waits_for_the_rest_of_it():
    files = add_pipeline([0.4, 0.4])
    wait_s = [0.05] * STEPS
    marks = StepMarks([0.0] * STEPS, [0.4] * STEPS, wait_s, {}, ["input"], transfer_s=wait_s)
    change_ranks(files, {}, {"window": {"window_s": 0.45 * STEPS, "marks": vars(marks)}})
    assert_parts(only_curve().points[0], compute=0.4, pipeline=0.1)


def test_one_count_names_its_heavy_stage_and_no_slow_rank():
    add_pipeline([0.2, 0.2, 0.6, 0.2])
    curve = only_curve()
    assert_parts(curve.points[0], compute=0.3, pipeline=0.45)
    heavy, bubble = curve.findings
    assert (heavy.code, bubble.code) == ("uneven_stages", "pipeline_bubble")
    # The step takes 0.75 s. It would take 0.525 s with even stages, and 0.6 s with endless micro-batches.
    assert "stage 2 of the pipeline" in heavy.message and "up to 43% faster" in heavy.message
    assert "up to 25% faster" in bubble.message


def test_a_slow_rank_is_found_among_those_of_its_stage():
    add_pipeline([0.2, 0.6])
    add_pipeline([0.2, 0.6], [0.2, 1.0])
    curve = only_curve()
    point = curve.points[1]
    assert_parts(point, compute=0.4, pipeline=0.25, straggler=0.4)
    assert point.lost == pytest.approx(dict.fromkeys(point.lost, 0.0) | {"straggler": 0.4 / 1.05}, abs=1e-6)
    assert "rank 3" in messages_of(curve)["slow_rank"]


def test_the_first_stages_loader_and_the_gradients_are_not_put_down_to_the_pipeline():
    add_pipeline([0.4, 0.4], [0.4, 0.4], input_s=0.3, link_s=0.05, meets=True)
    assert_parts(only_curve().points[0], input=0.3, compute=0.4, communication=0.05, pipeline=0.1)


def test_a_slow_link_between_stages_is_not_called_the_bubble():
    add_pipeline([0.4, 0.4], hop_s=0.25)
    first, second = only_curve().findings
    assert first.code == "inconclusive" and "50% of a step" in first.message and "slow link" in first.message
    assert second.code == "pipeline_bubble" and "10% of a step" in second.message


def test_sends_and_receives_without_a_pipeline_are_communication():
    add_launch("study", 1, 100, own_s=0.1, steps=STEPS)
    files = add_launch("study", 2, 100, steps=STEPS)
    marks = StepMarks([0.0] * STEPS, [0.1] * STEPS, [0.1] * STEPS, {"transfers": 0.1 * STEPS}, [], [0.1] * STEPS)
    change_ranks(files, *[{"window": {"marks": vars(marks)}}] * 2)
    point = only_curve().points[1]
    assert "pipeline" not in point.lost
    assert (point.lost["communication"], point.waits_s["collectives"]) == pytest.approx((0.5, 0.1))


def test_the_stages_of_a_hand_written_pipeline_are_numbered_along_its_transfers():
    peers_by_rank = [[0, 2], [1, 2, 3], [0, 1, 2], [1, 3]]  # The activations go from rank 3 to 1, 2 and 0.
    ranks = [Evidence(transfer_peers=peers, takes_activations=rank != 3) for rank, peers in enumerate(peers_by_rank)]
    assert [layout.stage for layout in settle(ranks, None, "key=").layouts] == [3, 1, 2, 0]


def test_the_table_the_chart_the_csv_and_mlflow_show_the_share():
    add_pipeline([1.2])
    add_pipeline([0.6, 0.6])
    summary = summarize_study(load_study(Path("study")))
    table = tables.lost_table(summary.curves[0])
    assert table.rows[0][table.header.index("Pipeline")] == "20.0"
    legend = charts.lost_chart(summary.curves).axes[0].get_legend()
    assert "pipeline" in [text.get_text() for text in legend.get_texts()]
    row = exports.point_rows(summary)[1]
    assert row["lost_pipeline"] == pytest.approx(0.2)
    assert tuple(row)[: len(exports.FIRST_COLUMNS)] == exports.FIRST_COLUMNS
    metrics = measurements.launch_metrics(load_study(Path("study")).runs[1])
    assert {metric.name: metric.value for metric in metrics}["pipeline_s"] == pytest.approx(0.15)
