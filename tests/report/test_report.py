"""report.html in Chromium, and the files for an application."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from scaling.record.spec import ModelSpec
from tests.support import add_launch

NAME = "<script>alert(1)<"
MODEL = ModelSpec("</title><img src=x onerror=alert(1)> 50% $a_b$", "toy:build", {})


def fits_on_paper(page):
    page.set_viewport_size({"width": 680, "height": 900})  # A4, less its margins
    page.emulate_media(media="print")
    return page.evaluate("document.documentElement.scrollWidth") <= 680


@pytest.mark.plots
def test_a_plan_by_time_to_the_target_shows_its_costs_and_its_doubts(call, page):
    for noise in (0.8, 1.0, 1.2):
        for gpus, rate in ((1, 100), (2, 150 * noise)):
            add_launch("study", gpus, rate, own_s=0.1, link=2e9)
            add_launch("study", gpus, 1.1 * rate, own_s=0.18, link=2e9, accumulation=2)
    Path("runs.csv").write_text("global_batch_size,samples_to_target\n10,1e6\n20,1.1e6\n40,1.3e6\n80,1.7e6\n")
    done = call("plan", "study", "--convergence=runs.csv", "--samples=1e6", "--price=2", "--runs=2", "--gpus=2,4")
    page.goto(Path("study/report.html").absolute().as_uri())
    assert "speed to the target" in page.inner_text(".verdict")
    doubt = next(line for line in done.stdout.splitlines() if line.startswith("Caveat"))
    assert doubt.removeprefix("Caveat:").strip() in page.inner_text("#answer")
    assert "Node-hours" in page.inner_text("#to_target")
    assert page.eval_on_selector_all(".wide", "all => all.every(one => one.scrollWidth <= one.clientWidth)")
    assert fits_on_paper(page)


@pytest.mark.plots
def test_the_report_opens_offline_and_a_users_text_stays_text(call, page):
    for noise in (0.99, 1.0, 1.01):
        for gpus, rate in ((1, 100), (2, 190), (4, 260)):
            add_launch(NAME, gpus, rate * noise, own_s=0.1, link=2e9, model=MODEL, command=f"run study={NAME}")
    add_launch(NAME, 8, status="oom")
    assert call("summarize", NAME, "--no-mlflow").returncode == 0
    report = Path(shutil.copy(Path(NAME, "report.html"), "alone.html")).absolute()

    requests, problems = [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: problems.append(message))
    page.goto(report.as_uri())
    assert page.title() == page.inner_text("h1") == f"Scaling study: {NAME}"
    assert page.locator("script").count() == 0
    assert page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth > 100)") == [True] * 6
    verdict, text = page.inner_text(".verdict"), page.inner_text("body")
    assert fits_on_paper(page)
    page.emulate_media(media="screen")
    with page.expect_download() as download:
        page.click("text=speedup.pdf")
    assert Path(download.value.path()).read_bytes() == Path(NAME, "speedup.pdf").read_bytes()
    assert ([url for url in requests if not url.startswith("data:")], problems) == ([report.as_uri()], [])
    assert MODEL.name in verdict and "2.60 times" in verdict
    assert "go to communication" in page.inner_text(".cause") and "Ask for 2 " in page.inner_text(".count")
    for expected in ("Predicted for", "made-up reason for oom", f"run study={NAME}", "launched 3 times"):
        assert expected in text

    latex = Path(NAME, "summary.tex").read_text()
    assert r"50\% \$a\_b\$" in latex and "<" not in latex and r"2.60 & " in latex
    assert "1, 2 and 4 CPU ranks (Made-up CPU)" in Path(NAME, "methods.md").read_text()


def test_a_study_with_no_finished_launch_still_gets_a_report(call):
    add_launch("study", 1, status="oom")
    call("summarize", "study", "--no-mlflow")
    assert "No launch has finished" in Path("study/report.html").read_text()


@pytest.mark.plots
@pytest.mark.slow
def test_a_label_in_chinese_gets_a_font_or_one_warning(call):
    Path("t.csv").write_text("label,gpus,seconds\n模型,1,9\n模型,2,5\nb,1,9\nb,2,6\n", encoding="utf-8")
    if not subprocess.run("fc-list :lang=zh", shell=True, capture_output=True).stdout:
        pytest.skip("no Chinese font is installed")
    assert "font" not in call("summarize", "t.csv", "--out", "out").stderr
    glyphs = re.findall(r'<path id="([^"]+)-[0-9a-f]+"', Path("out/speedup.svg").read_text(encoding="utf-8"))
    assert {name for name in glyphs if "DejaVu" not in name} and not any("LastResort" in name for name in glyphs)
    Path("t.csv").write_text("label,gpus,seconds\n\U00017000,1,9\nb,1,9\nb,2,6\n", encoding="utf-8")  # Tangut
    assert call("summarize", "t.csv", "--out", "out").stderr.count("No installed font") == 1
