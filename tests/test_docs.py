"""Every example in the docs and the docstrings runs."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import fastreg

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    m.name for m in pkgutil.walk_packages(fastreg.__path__, "fastreg.") if "__" not in m.name
]


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in read(p)], ids=lambda p: p.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", read(page), re.S)), "utf-8")
    runpy.run_path(str(script))


def test_links_between_pages_lead_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\((?!http|#)([^)#]+)", read(p))]
    assert links
    assert [(p.name, link) for p, link in links if not (p.parent / link).exists()] == []


def test_docstring_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
