"""Every Python snippet in the manual runs, and prints the text block that follows it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SNIPPET = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
NUMBER = re.compile(r"\d+\.\d+")
# These need other libraries, so the integration tests run them.
INTEGRATED = ["guide.md", "speed.md"]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page.name not in INTEGRATED and "```python" in page.read_text(encoding="utf-8")
]


def run_page(page, capsys):
    names = {"__name__": "manual"}
    for code, shown in SNIPPET.findall(page.read_text(encoding="utf-8")):
        exec(compile(code, str(page), "exec"), names)
        printed = capsys.readouterr().out
        assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split()
        # Another version of a library may round the last digit the other way.
        expected = pytest.approx(list(map(float, NUMBER.findall(shown))), abs=0.011, rel=0.05)
        assert list(map(float, NUMBER.findall(printed))) == expected
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, capsys):
    assert len(run_page(page, capsys)) > 2


@pytest.mark.parametrize("shown", ["risk 0.12", "error 0.10"])
def test_a_page_with_outdated_output_fails(shown, tmp_path, capsys):
    (page := tmp_path / "page.md").write_text(
        f"```python\nprint('risk 0.10')\n```\n\n```text\n{shown}\n```"
    )
    with pytest.raises(AssertionError):
        run_page(page, capsys)
