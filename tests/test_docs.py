"""The manual, against the product."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from tests.support import REPOSITORY, cli, summary_of

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted((REPOSITORY / "docs").glob("*.md"))]


@pytest.mark.slow
def test_the_example_of_your_own_model_runs_as_written():
    page = (REPOSITORY / "docs" / "own-model.md").read_text()
    Path("my_model.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    arguments = shlex.split(re.search(r"python -m scaling.run (.*)", page)[1])
    done = cli("run", *arguments, "repeats=1", "time_cap_s=2", "mlflow.enabled=false")
    assert done.returncode == 0, done.stderr
    (curve,) = summary_of("outputs/mine")["curves"]
    assert (curve["parameters"], curve["synthetic"]) == (785 * 1024 + 1025 * 10, True)
    assert [point["samples_per_step"] for point in curve["points"]] == [32, 64]


def test_the_example_of_the_api_gives_the_output_shown():
    tables, page = ((REPOSITORY / "docs" / name).read_text() for name in ("tables.md", "api.md"))
    Path("timings.csv").write_text(re.search(r"```csv\n(.*?)```", tables, re.DOTALL)[1])
    session = "\n".join(re.findall(r"```pycon\n(.*?)```", page, re.DOTALL))
    failed, attempted = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(session, {}, "api", None, 0))
    assert attempted and not failed


def test_every_key_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    keys = set()
    for path in (REPOSITORY / "conf").rglob("*.yaml"):
        prefix = "" if path.parent.name == "conf" or "@package _global_" in path.read_text() else f"{path.parent.name}."
        for key, value in OmegaConf.to_container(OmegaConf.load(path)).items():
            keys |= {f"{prefix}{key}.{inner}" for inner in value} if isinstance(value, dict) else {prefix + key}
    keys = {
        key for key in keys if not re.match(r"(cluster\.)?defaults|hydra|sha256|published\.|(data|cluster)\.name", key)
    }
    assert len(keys) > 30
    assert [
        key for key in sorted(keys) if not re.search(f"`(cluster.)?{key.removeprefix('cluster.')}[`=]", manual)
    ] == []


def test_links_lead_somewhere():
    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 10
    for page, target, anchor in links:
        path = page.parent / (target or page.name)
        assert path.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
