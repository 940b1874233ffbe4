"""Run benchmarks by name and print their tables as Markdown."""

import argparse
import importlib
import platform
from importlib.metadata import version

from threadpoolctl import threadpool_limits

SPEED = [
    "quantify",
    "costs",
    "stakes",
    "forest",
    "booster",
    "families",
    "workflow",
    "scale",
    "inspection_speed",
]
QUALITY = [
    "known_truth",
    "real_data",
    "tuned",
    "votes",
    "split",
    "forecast",
    "spread_rule",
    "novelty",
    "rare_cells",
    "seen_rows",
    "posterior",
    "risk_control",
    "promises",
    "deployment",
    "sampling",
]
QUALITY += ["inspection", "drift", "validation"]
GROUPS = {"speed": SPEED, "quality": QUALITY}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*GROUPS, *SPEED, *QUALITY])
    names = [name for given in parser.parse_args().names for name in GROUPS.get(given, [given])]
    packages = ", ".join(f"{name} {version(name)}" for name in ("scikit-learn", "numpy", "scipy"))
    print(f"Python {platform.python_version()} on {platform.machine()}, {packages}\n")
    for name in names:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        with threadpool_limits(1):
            benchmark.run()


if __name__ == "__main__":
    main()
