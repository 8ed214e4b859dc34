"""The config reference is current, and the manual's links resolve."""

import re

from simulflow.config.reference import render_reference
from tests.support.cli import invoke_cli
from tests.support.paths import REPOSITORY_ROOT


def test_config_reference_is_current():
    assert (REPOSITORY_ROOT / "docs/config.md").read_text() == render_reference(), "run `make docs`"


def list_anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def find_dead_links(pages):
    for page in pages:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                yield page.name, link


def test_links_resolve_in_checkout_and_new_project(tmp_path):
    assert not list(
        find_dead_links([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("[!.]*/*.md")])
    )
    invoke_cli("init", tmp_path)
    pages = list(tmp_path.rglob("*.md"))
    assert len(pages) > 20 and not list(find_dead_links(pages))
    comments = "".join(file.read_text() for file in tmp_path.glob("config/*.yaml"))
    assert all((tmp_path / name).exists() for name in re.findall(r"docs/\w+\.md", comments))
