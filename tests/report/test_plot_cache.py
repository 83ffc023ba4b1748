"""A plot is drawn only when what it shows has changed, and is never left stale."""

import functools
import hashlib
from pathlib import Path

import matplotlib as mpl
import pytest

from scaling.analysis.curves.build import summarize_study
from scaling.record.jobs import load_study
from scaling.report import plot_cache, plots
from tests.support import add_launch

IMAGES = 11  # three plots in three formats, and the time per epoch in two


@pytest.fixture
def drawn(monkeypatch):
    """The images that were rendered. Each is a hash of the figure's lines, which is much quicker than drawing it."""
    images = []

    def render(figure, suffix):
        lines = [line.get_xydata().tolist() for axes in figure.axes for line in axes.lines]
        images.append(hashlib.sha256(f"{suffix} {lines}".encode()).digest())
        return images[-1]

    monkeypatch.setattr(plots, "render", render)
    add_launch("study", 1, 100)
    add_launch("study", 2, 190)
    return images


def save_plots():
    plots.save_plots(summarize_study(load_study(Path("study"))), Path("study"))
    return Path("study/speedup.png").read_bytes()


def test_an_unchanged_study_draws_nothing_and_still_gets_its_files_back(drawn):
    first = save_plots()
    assert len(drawn) == IMAGES
    Path("study/speedup.png").write_bytes(b"from another release")
    Path("study/speedup.pdf").unlink()
    assert save_plots() == first
    assert Path("study/speedup.pdf").exists()
    assert len(drawn) == IMAGES


def test_a_changed_study_is_drawn_again_and_its_old_images_go(drawn):
    first = save_plots()
    add_launch("study", 2, 150)
    assert save_plots() != first
    assert len(drawn) == 2 * IMAGES
    assert len(list(Path("study", plot_cache.CACHE_FOLDER).iterdir())) == IMAGES


def test_other_code_or_another_style_changes_the_fingerprint(monkeypatch):
    before = plot_cache.fingerprint_of([1.5])
    assert plot_cache.fingerprint_of([1.5]) == before
    with mpl.rc_context({"lines.linewidth": 9}):
        assert plot_cache.fingerprint_of([1.5]) != before
    monkeypatch.setattr("scaling.__version__", "99")
    monkeypatch.setattr(plot_cache, "_source_hash", plot_cache._source_hash.__wrapped__)
    assert plot_cache.fingerprint_of([1.5]) != before


def test_the_data_that_is_bound_to_a_function_is_in_the_fingerprint():
    def enclosing(rate):
        return lambda: rate

    for bind in (enclosing, lambda rate: functools.partial(enclosing, rate)):
        first, same, other = (plot_cache.fingerprint_of(bind(rate)) for rate in (1.5, 1.5, 2.5))
        assert first == same != other


def test_a_cache_that_cannot_be_written_costs_only_time(drawn):
    Path("study", plot_cache.CACHE_FOLDER).write_text("not a folder")
    assert save_plots() in drawn


def test_summarize_draws_nothing_twice_and_a_new_request_draws_only_its_charts(call, drawn):
    call("summarize", "study", "--no-mlflow", "--json")
    Path("runs.csv").write_text("global_batch_size,samples_to_target\n10,1e6\n20,1.1e6\n40,1.3e6\n80,1.7e6\n")
    drawn.clear()
    call("plan", "study", "--convergence=runs.csv", "--samples=1e6", "--gpus=2")
    first = Path("study/target.png").read_bytes()
    call("summarize", "study", "--no-mlflow", "--json")
    # The chart of the target, and the page's speedup, which has the new plan's predictions.
    assert len(drawn) == len(plots.FORMATS) + 1
    call("plan", "study", "--convergence=runs.csv", "--samples=1e6", "--gpus=4")
    assert Path("study/target.png").read_bytes() != first
