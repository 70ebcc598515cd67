"""The manual's links."""

import re
from urllib.parse import unquote

from helpers import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("egs/*/*/*.md"), *ROOT.glob("framework/**/*.md")]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the heading of each link within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = unquote(link).partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_links_lead_to_files_and_headings():
    broken = [
        f"{page.relative_to(ROOT)} -> {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists()
        or (anchor and anchor not in anchors(target / "README.md" if target.is_dir() else target))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert not set(ROOT.glob("docs/*.md")) - {target for target, _ in links(ROOT / "README.md")}
