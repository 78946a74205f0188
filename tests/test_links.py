"""Every relative link in the manual leads to a file, and to a heading in it."""

import re
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent
DOCS = sorted((PROJECT / "docs").glob("*.md"))
PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *DOCS]


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *(`{3,}).*?^ *\1$", "", page.read_text())


def links(page: Path) -> list[str]:
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page: Path) -> set[str]:
    """As GitHub makes them: a heading that repeats gets a number."""
    found: set[str] = set()
    for heading in re.findall(r"(?m)^#+ (.+)", prose(page)):
        anchor = plain = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{plain}-{repeats}"
        found.add(anchor)
    return found


def resolves(link: str, page: Path) -> bool:
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page: Path) -> None:
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_the_readme_links_every_page() -> None:
    assert {f"docs/{page.name}" for page in DOCS} <= set(links(PROJECT / "README.md"))
