"""Checks that each link of the manual, and each mention of a page elsewhere, leads to a file and a heading."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("loadtests/*.md")]
SOURCES = ["*.yml", "*.toml", "Dockerfile", "config/**/*", "scripts/*", "proxy/**/*.py", "loadtests/**/*.py"]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def exists(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_leads_somewhere():
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert found
    assert [f"{page}: {target}#{anchor}" for page, target, anchor in found if not exists(target, anchor)] == []


def test_every_page_is_linked():
    linked = {target for page in PAGES for target, _ in links(page) if target != page}
    assert {page.resolve() for page in CHECKOUT.glob("docs/**/*.md")} - linked == set()


def test_every_page_that_a_source_names_exists():
    files = [file for pattern in SOURCES for file in CHECKOUT.glob(pattern) if file.is_file()]
    found = [
        (file, *mention)
        for file in files
        for mention in re.findall(r"\b(docs/[\w/-]+\.md)#?([\w-]*)", file.read_text())
    ]
    assert found
    assert [f"{file}: {path}#{anchor}" for file, path, anchor in found if not exists(CHECKOUT / path, anchor)] == []
