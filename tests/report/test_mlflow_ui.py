"""MLflow's UI in Chromium, in a window of 1280 by 800. One server and one browser serve all tests.

The server is `scaling.ui` on an output folder that was moved. It also stands for a user's tracking server.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from mlflow import MlflowClient
from playwright.sync_api import expect, sync_playwright

from scaling import api
from scaling.report.mlflow.markdown import as_text
from tests.support import add_launch, change_ranks, command, summary_of, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed"),
]

WINDOW = {"width": 1280, "height": 800}
LINK = re.compile(r"http://\S+")
ODD_LABEL = "<b>a</b> *b* [c](d) `e` :smile: @f"
# Whether an element ends before the right edge of the window, and of each ancestor that would cut it off or scroll.
IS_WITHIN_ITS_PANELS = """element => {
    const right = element.getBoundingClientRect().right;
    for (let panel = element.parentElement; panel; panel = panel.parentElement)
        if (getComputedStyle(panel).overflowX != "visible" && right > panel.getBoundingClientRect().right + 1)
            return false;
    return right <= innerWidth;
}"""
PLOTTED = "[...document.querySelectorAll('.js-plotly-plot')].flatMap(plot => plot.data ?? [])"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Serve a study of two variants and a request, whose folder was moved after it had gone into MLflow."""
    root = tmp_path_factory.mktemp("served")
    for gpus, rate in ((1, 100), (2, 170), (4, 260)):
        add_launch(root / "old/study", gpus, rate, own_s=0.1, label="plain")
        add_launch(root / "old/study", gpus, 1.3 * rate, own_s=0.1 / 1.3, precision="bf16", label=ODD_LABEL)
    api.summarize(root / "old/study")
    api.plan(root / "old/study", samples=1e6, runs=3)
    MlflowClient(f"sqlite:///{root}/old/mlflow.db").create_experiment("newer", (root / "newer").as_uri())
    folder = (root / "old").rename(root / "new")
    with subprocess.Popen(command("ui", folder, "--port", 0), stdout=subprocess.PIPE, text=True, cwd=root) as process:
        try:
            links = [LINK.search(process.stdout.readline())[0] for _ in range(2)]
            assert "ssh -N -L" in process.stdout.readline()
            children = psutil.Process(process.pid).children(recursive=True)
            yield SimpleNamespace(study=folder / "study", link=links[0], url=links[0].partition("/#")[0])
        finally:
            process.terminate()
    assert process.returncode == 0 and not (root / "old").exists()
    assert 1 <= len(children) <= 3
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 20)


@pytest.fixture(scope="module")
def page():
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]  # it can reach nothing else
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags, chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_page(viewport=WINDOW)
        page.route("**/assistant/**", lambda route: route.abort())  # MLflow's chat would look for a language model.
        page.set_default_timeout(45_000)
        expect.set_options(timeout=45_000)
        yield page


def open_summary(page, link):
    """Follow a printed link, and open the first summary in the table of runs that it must lead to."""
    page.goto(link)
    expect(page.get_by_text("matching run")).to_be_visible()
    page.get_by_role("link", name="Summary: ").first.click()
    expect(page.get_by_role("tab", name="Artifacts")).to_be_visible()


def assert_overview_starts_with(page, verdict):
    """Check that the description starts with the verdict, and that it and the metrics' values fit the window."""
    first_paragraph = page.locator(".note-editor-preview p, [data-testid=note-editor-preview-content] p").first
    expect(first_paragraph).to_have_text(verdict)
    row = page.get_by_role("row").filter(has=page.get_by_role("link", name="efficiency", exact=True))
    value = row.get_by_role("cell").nth(1)
    expect(value).to_have_text(re.compile(r"\d"))
    for element in (first_paragraph, value):
        assert element.evaluate(IS_WITHIN_ITS_PANELS)


def assert_shows_the_report(page, study):
    """Check that the open run shows the study's report, and that its download is the study's file."""
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("report.html").first.click()
    expect(page.frame_locator("iframe").locator("body")).to_contain_text(summary_of(study)["answer"]["verdict"])
    server, run_id = re.match(r"(.*)/#.*/runs/(\w+)", page.url).groups()
    stored = page.request.get(f"{server}/get-artifact?path=report.html&run_uuid={run_id}").body()
    assert stored == (study / "report.html").read_bytes()


def throughput_chart(page, link, runs):
    """Return the counts at which the default chart of throughput draws each of that many runs, by the run's name."""
    page.goto(f"{link}&compareRunsMode=CHART")
    page.get_by_placeholder("Search metric charts").fill("samples_per_s")
    page.wait_for_function(
        f"document.querySelectorAll('.js-plotly-plot').length == 1 && "
        f"new Set({PLOTTED}.filter(line => line.x?.length).map(line => line.name)).size == {runs}"
    )
    return dict(page.evaluate(f"{PLOTTED}.map(line => [line.name, [...line.x]])"))


def test_the_first_link_leads_to_the_answer_the_report_and_the_plots_of_a_moved_study(served, page):
    open_summary(page, served.link)
    assert_overview_starts_with(page, summary_of(served.study)["answer"]["verdict"])
    assert_shows_the_report(page, served.study)
    expect(page.frame_locator("iframe").locator("body")).to_contain_text("node-hours")
    page.get_by_text("throughput.png").click()
    page.wait_for_function("[...document.images].some(image => image.naturalWidth > 800)")


def test_the_chart_of_throughput_has_each_launch_at_its_count(served, page):
    counts = throughput_chart(page, served.link, runs=8)
    assert [steps for name, steps in counts.items() if name.startswith("Summary")] == [[1, 2, 4]] * 2
    for gpus in (1, 2, 4):
        assert [steps for name, steps in counts.items() if f"toy on {gpus} CPU" in name] == [[gpus]] * 2


def test_a_users_text_stays_text_in_a_description(served, page):
    texts = [
        ODD_LABEL,
        "1. _a_ __b__ c_d_e ~~f~~ a|b \\* &amp; $x$ ![i](j) www.example.org http://example.org me@example.org ...",
        "# a",
        "- a",
        "---",
        "> <iframe> <!-- a -->",
    ]
    client = MlflowClient(served.url)
    experiment_id = client.get_experiment_by_name("newer").experiment_id
    run = client.create_run(experiment_id, tags={"mlflow.note.content": "\n\n".join(map(as_text, texts))})
    page.goto(f"{served.url}/#/experiments/{experiment_id}/runs/{run.info.run_id}")
    description = page.get_by_test_id("note-editor-preview-content")
    expect(description.locator("*")).to_have_text(texts)


def test_two_nodes_of_sandbox_gpus_on_a_tracking_server(served, page, call, monkeypatch):
    """The study is made up, in the shape of the one that tests/execution/test_slurm.py launches."""
    sandbox = {"device": "cuda", "gpus_per_node": 8, "own_s": 0.1, "environment": {"sandbox": True}}
    long_label = "/".join(["scratch"] * 20)  # A browser does not break a line at a slash.
    for repeat in (1, 2):  # Each job repeats the baseline.
        add_launch("cluster", 1, 100, repeat=repeat, label=long_label, **sandbox)
    files = add_launch("cluster", 16, 1200, nodes=2, ranks_per_node=[8, 8], label=long_label, **sandbox)
    change_ranks(files, *({"environment": {"host": f"node{1 + rank // 8}"}} for rank in range(16)))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", served.url.replace("//", "//me:secret@") + "/")
    done = call("summarize", "cluster")
    assert "Warning" not in done.stderr and "secret" not in done.stdout
    (link,) = LINK.findall(done.stdout)
    assert LINK.findall(call("ui", "cluster").stdout) == [link]
    assert "Warning" not in call("plan", "cluster", "--samples=1e6", "--runs=2").stderr
    assert not Path("mlflow.db").exists()

    open_summary(page, link)
    assert_overview_starts_with(page, summary_of("cluster")["answer"]["verdict"])
    assert_shows_the_report(page, Path("cluster"))
    counts = throughput_chart(page, link, runs=4)
    assert sorted(counts.values()) == [[1], [1], [1, 16], [16]]
    assert all("sandbox" in name for name in counts)
