"""Check that each folder of src/ includes only from itself and the folders below it.

A public header belongs to the folder whose local.mk lists it.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from common.paths import ROOT

# From the bottom up.
LAYERS = [
    *("base", "cluster", "formats", "metrics", "graph", "ops", "exec", "rewrite", "quant"),
    *("train", "analysis", "io", "experiment", "lua", "tui", "cli"),
]
# The lowest folder that may use each library that only the front ends link.
FRONT_HEADERS = {"lua.h": "lua", "lauxlib.h": "lua", "curses.h": "tui", "ncurses.h": "tui"}


def folder_of(path: Path) -> str:
    return path.relative_to(ROOT / "src").parts[0]


def public_headers() -> dict[str, str]:
    return {
        header: folder_of(makefile)
        for makefile in ROOT.glob("src/**/local.mk")
        for header in re.findall(r"include/(quantscope/\w+\.h)", makefile.read_text())
    }


def faults() -> Iterator[str]:
    public = public_headers()
    owners = public | FRONT_HEADERS
    files: dict[Path, str | None] = {path: folder_of(path) for path in ROOT.glob("src/**/*.[ch]")}
    for path in ROOT.glob("include/quantscope/*.h"):
        files[path] = public.get(f"quantscope/{path.name}")

    for path, folder in sorted(files.items()):
        name = path.relative_to(ROOT)
        if folder not in LAYERS:
            yield f"{name}: belongs to no layer; list it in a local.mk, or its folder in LAYERS"
            continue
        for header in re.findall(r'^#\s*include ["<](.*?)[">]', path.read_text(), re.MULTILINE):
            owner = owners.get(header, header.split("/")[0])
            if header.startswith(".."):
                yield f"{name}: name {header} from src/"
            elif owner in LAYERS[LAYERS.index(folder) + 1 :]:
                yield f"{name}: {folder} includes {header} from {owner}, which is above it"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
