"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(
    r"^ *(?P<fence>`{3,})(?P<language>\w*)\n(?P<code>.*?)^ *(?P=fence)$", re.M | re.S
)
LINK = re.compile(r'\]\(<?([^)\s>]+)|\b(?:src|href)="([^"]+)|^\[[^\]]+\]: +(\S+)', re.M)
BY_BARE_NAME = re.compile(r"""\b(?:install|add)(?: +-\S+)* +["']?samedevice(?![\w/.-]|\S* *@)""")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def script_of(text):
    """A page's Python blocks, each on its own lines so that a traceback points into the page."""
    script = ""
    for block in FENCE.finditer(text):
        if block["language"] in ("python", "py"):
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += textwrap.dedent(block["code"])
    return script


def anchors(page):
    headings = re.findall(r"^#+ +(.*)", FENCE.sub("", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    for link in map("".join, LINK.findall(prose)):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            known = target.exists()
            if not known or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
                yield link


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.parent == ROOT else pytest.mark.slow)
        for page in PAGES
        if script_of(page.read_text("utf-8"))
    ],
)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{page.stem}_examples.py"
    script.write_text(script_of(page.read_text("utf-8")), "utf-8")
    result = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env={**os.environ, "SAMEDEVICE_SIMULATE": "1", "MPLBACKEND": "agg", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert result.returncode == 0, result.stderr


@every_page
def test_links_resolve(page):
    assert list(broken_links(page)) == []


@every_page
def test_no_command_installs_by_bare_name(page):
    """The project is not on PyPI, so that name would fetch a stranger's package."""
    assert not BY_BARE_NAME.findall(page.read_text("utf-8"))


def test_the_checks_find_what_they_look_for(tmp_path):
    page = tmp_path / "page.md"
    text = (
        "# A `to_device` page\n[a](#a-to_device-page) [b](#gone) ![c](gone.png) [d](page.md)\n"
        "```sh\n[e](code)\n```\n- item\n  ```python\n  x = 1\n  ```\n```python\ny = 2\n```\n"
    )
    page.write_text(text)
    assert list(broken_links(page)) == ["#gone", "gone.png"]
    assert script_of(text) == "\n" * 7 + "x = 1\n\n\ny = 2\n"
    assert BY_BARE_NAME.search('pip install -U "samedevice[course]"')
    assert not BY_BARE_NAME.search('pip install "samedevice[course] @ git+URL"')
