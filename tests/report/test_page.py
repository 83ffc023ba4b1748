"""The layout of report.html in Chromium: its first screen, a phone's width, and paper."""

from pathlib import Path

import pytest

from scaling.report import plots
from tests.support import add_launch, summary_of
from tests.watch.made_up import add_job

LAPTOP = {"width": 1280, "height": 800}
PHONE = {"width": 360, "height": 740}
PAPER = {"width": 672, "height": 1000}  # A4, less its margins
TABLE = "gpus,samples_per_s\n1,100\n8,760\n16,1480\n32,2900\n64,5400\n"
RUNS = "global_batch_size,samples_to_target\n64,1e6\n512,1.05e6\n2048,1.3e6\n4096,1.7e6\n8192,2.5e6\n"
# Of each table, the columns that stand in its head on this screen.
SHOWN_TITLES = """tables => tables.map(table =>
    [...table.querySelectorAll("th")].filter(title => title.offsetWidth).map(title => title.textContent))"""
# The cells that are hidden or cut off, other than the dashes for unknown values.
LOST_CELLS = """cells => cells.filter(cell =>
    !cell.offsetWidth || cell.getBoundingClientRect().right > innerWidth).map(cell => cell.outerHTML)"""


@pytest.fixture
def svg_only(monkeypatch):
    """Draw the images that the page shows, and no others."""
    render = plots.render
    monkeypatch.setattr(plots, "render", lambda figure, suffix: render(figure, suffix) if suffix == "svg" else b"-")


def quickstart():
    for noise in (0.99, 1.0, 1.01):
        for gpus, rate in ((1, 100), (2, 150)):
            add_launch("study", gpus, rate * noise, own_s=0.1, link=2e9)
    return ["summarize", "study", "--no-mlflow"]


def two_variants():
    """The quickstart's curve, and a faster one whose launches are noisy."""
    for noise in (0.8, 1.0, 1.2):
        for gpus, rate in ((1, 110), (2, 180 * noise)):
            add_launch("study", gpus, rate, own_s=0.18, link=2e9, accumulation=2)
    return quickstart()


def watched_job():
    add_job("study", ranks=8, plant=lambda step, rank: {"backward": 0.03} if rank == 5 else {})
    return ["summarize", "study", "--no-mlflow"]


def published_table():
    Path("table.csv").write_text(TABLE)
    return ["summarize", "table.csv", "--out=study"]


def plan_to_a_target():
    Path("table.csv").write_text(TABLE)
    Path("runs.csv").write_text(RUNS)
    request = ["--samples=1e8", "--gpus-per-node=8", "--runs=2", "--price=2", "--gpus=128,256"]
    return ["plan", "table.csv", "--convergence=runs.csv", "--batch-size=64", *request, "--out=study"]


def open_report(call, page, arguments):
    """Run the command, open its report on a laptop's screen, and return the answer in its summary.json."""
    done = call(*arguments)
    assert done.returncode == 0, done.stderr
    page.set_viewport_size(LAPTOP)
    page.goto(Path("study/report.html").absolute().as_uri())
    return summary_of("study")["answer"]


def bottom_of(page, selector):
    box = page.locator(selector).bounding_box()
    return box["y"] + box["height"]


def assert_every_cell_can_be_read(page, screen):
    assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]
    assert page.eval_on_selector_all("td:not(.unknown)", LOST_CELLS) == []


@pytest.mark.plots
@pytest.mark.usefixtures("svg_only")
@pytest.mark.parametrize(
    ("make", "main_plot", "main_columns"),
    [
        (quickstart, "Speedup by count", ["CPU ranks", "Samples/s", "Speedup", "Efficiency"]),
        (two_variants, "Throughput by count", ["CPU ranks", "Samples/s", "Speedup", "Efficiency"]),
        (watched_job, "Each rank's step time", ["GPUs", "Steps", "Samples/s", "Step"]),
        (published_table, "Speedup by count", ["GPUs", "Samples/s", "Speedup", "Efficiency"]),
        (plan_to_a_target, "Speedup to the target", ["GPUs", "Samples/s", "Speedup", "To target"]),
    ],
)
def test_the_first_screen_has_the_answer_and_the_page_fits_a_phone_and_paper(call, page, make, main_plot, main_columns):
    answer = open_report(call, page, make())

    header = page.inner_text("header")
    for text in (*(answer[part] for part in ("verdict", "cause", "remedy", "ask")), *answer["labels"]):
        assert text and text in header
    assert page.locator(".caveats p").all_inner_texts() == answer["caveats"]
    assert page.get_attribute("header img", "alt").startswith(main_plot)
    assert bottom_of(page, "header") <= LAPTOP["height"]

    titles = page.locator("section h2").all_inner_texts()
    assert [page.inner_text(f"{link.get_attribute('href')} h2") for link in page.locator("nav a").all()] == titles
    assert "Left out" not in titles
    findings = [finding["message"] for curve in summary_of("study")["curves"] for finding in curve["findings"]]
    early = header + " ".join(page.locator("section").first.all_inner_texts())
    for sentence in (sentence for finding in findings for sentence in finding.split(". ")):
        assert sentence in early

    page.set_viewport_size(PHONE)
    assert bottom_of(page, ".verdict") <= PHONE["height"]
    assert main_columns in page.eval_on_selector_all("table", SHOWN_TITLES)
    for titles in page.eval_on_selector_all("#for_application table", SHOWN_TITLES):
        assert main_columns[0] in titles
    assert_every_cell_can_be_read(page, PHONE)

    page.set_viewport_size(PAPER)
    page.emulate_media(media="print")
    assert_every_cell_can_be_read(page, PAPER)


def test_a_report_of_several_variants_warns_of_the_one_that_is_noisy(call, page):
    open_report(call, page, two_variants())
    (noisy,) = [curve for curve in summary_of("study")["curves"] if curve["work"]["accumulation"] == 2]
    (warning,) = [finding["message"] for finding in noisy["findings"] if finding["code"] == "noisy"]
    assert f"About “{noisy['label']}”: {warning}" in page.inner_text("#answer")


def test_the_page_shows_the_prediction_that_the_request_uses(call, page, plan, monkeypatch):
    drawn = []
    monkeypatch.setattr("scaling.report.curve_plots._draw_predictions", lambda _, __, marks, ___: drawn.extend(marks))
    Path("table.csv").write_text(TABLE)
    request = ["table.csv", "--samples=1e8", "--gpus=128"]
    (on_unknown_nodes,) = plan(*request)["predictions"]
    request += ["--gpus-per-node=16", "--runs=1"]
    open_report(call, page, ["plan", *request, "--out=study"])
    (predicted,) = plan(*request, "--out=study")["predictions"]
    assert abs(predicted["speedup"] - on_unknown_nodes["speedup"]) > 0.1
    assert f"on 128 GPUs: {predicted['speedup']:.2f} " in page.inner_text("#throughput")
    assert [(mark.gpus, mark.value) for mark in drawn] == [(128, predicted["speedup"])]
