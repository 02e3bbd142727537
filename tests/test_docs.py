"""What the manual points to exists."""

import re

import pytest
from support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def is_there(folder, link, own=None):
    name, _, anchor = link.partition("#")
    target = folder / name if name else own
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not is_there(page.parent, link, page)] == []


@each_page
def test_paths(page):
    folders = "src|tests|tools|cmake|docs|packaging|examples|include"
    paths = re.findall(rf"(?<![\w/.-])((?:{folders})/[\w./-]*\w)", page.read_text())
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []


@each_page
def test_options(page):
    """Only those that start a piece of code; others may be another program's."""
    known = set(re.findall(r"--[\w-]+", (ROOT / "src/instance/option_table.c").read_text()))
    assert set(re.findall(r"`(--[\w-]*\w)[ `]", prose(page))) - known - {"--version"} == set()


def test_pages_that_the_code_names():
    sources = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".c", ".h")]
    named = {
        link
        for path in sources
        for link in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    }
    assert named and [link for link in named if not is_there(ROOT, link)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
