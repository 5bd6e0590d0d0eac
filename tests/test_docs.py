"""The examples in the README and the manual run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from tabtide.experiments.spec import Spec
from tabtide.storage import parse_yaml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "page", [pytest.param("README.md", marks=pytest.mark.ray), "docs/usage.md"]
)
def test_the_examples_run_in_order(page, cli):
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
            if program == "tabtide":
                cli(*arguments)
            else:  # these start the tests, or come before them
                assert " ".join([program, *arguments]) in (ROOT / ".ci/run").read_text()
    assert names["adapter"].rows_seen == len(names["new"])


def test_the_example_spec_is_valid():
    (text,) = [code for language, code in blocks("docs/experiments.md") if language == "yaml"]
    assert len(Spec.parse(parse_yaml(text, "the example")).methods) == 4


def test_every_key_of_a_spec_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [key for key in Spec.model_fields if f"`{key}`" not in text] == ["provenance"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
