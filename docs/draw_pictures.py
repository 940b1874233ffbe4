"""Redraw the manual's pictures: `python docs/draw_pictures.py`.

Each picture is the figure that the snippet just above it draws.
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
SNIPPET_OR_PICTURE = re.compile(r"```python\n(.*?)```|!\[[^]]*\]\(([^)]*)\)", re.DOTALL)

for page in (DOCS.parent / "README.md", DOCS / "getting-started.md", DOCS / "how-it-works.md"):
    names = {"__name__": "manual"}
    for code, picture in SNIPPET_OR_PICTURE.findall(page.read_text(encoding="utf-8")):
        exec(code, names)
        if picture:
            plt.savefig(page.parent / picture, dpi=90, bbox_inches="tight")
            plt.close("all")
