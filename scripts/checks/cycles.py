"""Check that the files of src/experiment, with its subfolders, do not use each other in a circle.

Usage: cycles.py BUILD_FOLDER
"""

import graphlib
import subprocess
import sys
from pathlib import Path

from common.paths import ROOT


def symbols(build: Path, source: Path, selection: str) -> list[str]:
    command = ["nm", "--extern-only", selection, "--format=just-symbols"]
    path = build / source.with_suffix(".o")
    return subprocess.check_output([*command, str(path)], text=True).split()


def find_cycle(build: Path) -> str | None:
    sources = sorted(path.relative_to(ROOT) for path in ROOT.glob("src/experiment/**/*.c"))
    homes = {name: path for path in sources for name in symbols(build, path, "--defined-only")}
    # For each file, the files that it uses, each with one of the symbols.
    uses = {
        path: {homes[n]: n for n in symbols(build, path, "--undefined-only") if n in homes}
        for path in sources
    }
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        steps = zip(circle, circle[1:], strict=False)
        return "\n  ".join(["A circle:", *(f"{a} uses {uses[a][b]} of {b}" for a, b in steps)])
    return None


if __name__ == "__main__":
    sys.exit(find_cycle(Path(sys.argv[1])))
