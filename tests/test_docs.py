"""Every Python snippet in the manual runs, and prints the text block that follows it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SNIPPET = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
NUMBER = re.compile(r"\d+\.\d+")
# The page on speed needs Dask, so the integration tests run it.
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page.name != "speed.md" and "```python" in page.read_text(encoding="utf-8")
]


def run_page(page, capsys):
    names = {"__name__": "manual"}
    for code, shown in SNIPPET.findall(page.read_text(encoding="utf-8")):
        exec(compile(code, str(page), "exec"), names)
        printed = capsys.readouterr().out
        assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split()
        # Forests differ slightly between versions of scikit-learn.
        expected = pytest.approx(list(map(float, NUMBER.findall(shown))), abs=0.05)
        assert list(map(float, NUMBER.findall(printed))) == expected
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, capsys):
    assert len(run_page(page, capsys)) > 2
