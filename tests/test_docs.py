"""The examples in the README and the manual run, and their links lead somewhere."""

import contextlib
import pkgutil
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

import tabtide
from tabtide.experiments.spec import Spec
from tabtide.storage import parse_yaml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```(\w+)\n((?s:.*?))^```$", re.M)
OWN_TESTS = {"usage.md", "production.md"}
"""Pages that do not go on from the first example of usage.md. Each has a test of its own."""


def blocks(page):
    """The language and the code of each block that is not marked as unable to run."""
    found = BLOCK.findall((ROOT / page).read_text())
    return [(language, code) for mark, language, code in found if not mark]


def run_blocks(page, cli, names):
    for language, code in blocks(page):
        assert language in ("python", "sh", "yaml", "text", "mermaid")
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            parse_yaml(code, page)
        elif language == "sh":
            lines = code.replace("\\\n", " ").splitlines()
            for program, *arguments in (shlex.split(line, comments=True) for line in lines):
                if program == "tabtide":
                    cli(*arguments)
                else:  # these start the tests, or come before them
                    assert " ".join([program, *arguments]) in (ROOT / ".ci/run").read_text()
    return names


@pytest.fixture(scope="module")
def first_example(tmp_path_factory):
    """The names and the files that the first example of usage.md leaves."""
    folder, names = tmp_path_factory.mktemp("example"), {}
    with contextlib.chdir(folder):
        exec(blocks("docs/usage.md")[0][1], names)
    return folder, names


@pytest.mark.parametrize(
    "page",
    [
        "docs/usage.md",
        pytest.param("tests/released/0.1.0/readme.md", marks=pytest.mark.ray),
        "tests/released/0.1.0/usage.md",
    ],
)
def test_a_guide_runs_from_start_to_end(page, cli):
    names = run_blocks(page, cli, {})
    assert names["adapter"].rows_seen == len(names["new"])


def test_the_readme_shows_a_repair_and_a_gain(cli):
    history = run_blocks("README.md", cli, {})["live"].history()
    assert ["disea" in alerts for alerts in history["alerts"]] == [False, False, True, True]
    assert (history["macro_f1"] > history["unadapted_macro_f1"]).all()


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if page.name not in OWN_TESTS], ids=lambda page: page.name
)
def test_every_example_runs_or_says_why_it_cannot(page, first_example, cli, tmp_path):
    folder, names = first_example
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    tables = {name: names[name].copy() for name in ("source", "new")}
    run_blocks(page, cli, names | tables)


def test_the_example_spec_is_valid():
    (text,) = [code for language, code in blocks("docs/experiments.md") if language == "yaml"]
    assert len(Spec.parse(parse_yaml(text, "the example")).methods) == 4


def test_every_key_of_a_spec_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [key for key in Spec.model_fields if f"`{key}`" not in text] == ["provenance"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / file if file else page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_page_of_results_is_what_its_command_writes():
    page = runpy.run_path(str(ROOT / "benchmarks/results_page.py"))["page"]()
    assert (ROOT / "docs/results.md").read_text() == page


def test_the_architecture_page_lists_the_layers_that_are_enforced_and_every_package():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = [layer.split(" | ") for layer in contracts["contracts"][0]["layers"]]
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert [re.findall(r"\w+", row) for row in rows] == layers
    modules = {module.name for module in pkgutil.iter_modules(tabtide.__path__)}
    assert modules - {"__main__"} == {name for layer in layers for name in layer}
