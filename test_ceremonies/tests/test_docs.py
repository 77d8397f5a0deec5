"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re
from collections import Counter

import pytest

from support import REPOSITORY

DOCS = sorted(REPOSITORY.glob("docs/*.md"))
PAGES = [*sorted(REPOSITORY.glob("*.md")), *DOCS, *sorted(REPOSITORY.glob("third_party/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def links(page):
    """The path and the anchor of each link that stays in the repository."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    return re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text)


def anchors(page):
    """The names that GitHub gives to the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    names = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {*names, *(f"{name}-{n}" for name, count in names.items() for n in range(1, count))}


def broken_links(page):
    def resolves(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in links(page) if not resolves(*link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_the_readme_lists_every_page():
    listed = {REPOSITORY / path for path, _ in links(REPOSITORY / "README.md")}
    assert [page.name for page in DOCS if page not in listed] == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `key`'s store\n```sh\n# comment\n[code](gone.md)\n```\n"
        "[a](#the-keys-store) [b](page.md) [c](https://example.com/#x) `[d](gone.md)`\n"
        "[e](gone.md) [f](page.md#comment) [over\ntwo lines](#store)\n"
    )
    assert broken_links(page) == [("gone.md", ""), ("page.md", "comment"), ("", "store")]
