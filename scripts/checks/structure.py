"""Check the rules of structure that a compiler does not."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from common.paths import ROOT

PRIVATE_HEADERS = ("state.h", "private.h")
# Ranks must agree on the order of collective calls, so few places may make them.
COLLECTIVES_USERS = ("src/exec/runner.c", "src/exec/map.c", "src/cluster", "src/train")


def sources(*folders: str) -> Iterator[tuple[Path, str]]:
    """Each C file's path from the root, and its text without comments."""
    for folder in folders:
        for path in sorted((ROOT / folder).rglob("*.[ch]")):
            yield path.relative_to(ROOT), re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)


def repeated_tags() -> Iterator[str]:
    """C allows two definitions, but debuggers, link-time optimisation and readers mix them up."""
    definitions = defaultdict(list)
    for path, text in sources("include", "src", "packaging", "tests"):
        for tag in re.findall(r"\b(?:struct|union|enum)\s+(qs_\w+)\s*(?::\s*\w+\s*)?\{", text):
            definitions[tag].append(str(path))
    for tag, paths in definitions.items():
        if len(paths) > 1:
            yield f"{tag} is defined more than once: {', '.join(paths)}"


def forbidden_includes() -> Iterator[str]:
    for path, text in sources("include", "src", "packaging"):
        for name in re.findall(r'^#\s*include ["<](.*?)[">]', text, re.M):
            header = path.parent / name if "/" not in name else Path("src", name)
            if header.name in PRIVATE_HEADERS and not path.is_relative_to(header.parent):
                yield f"{path}: {name} is private to {header.parent}"
            if name == "cluster/collectives.h" and not any(
                path.is_relative_to(user) for user in COLLECTIVES_USERS
            ):
                yield f"{path}: only {', '.join(COLLECTIVES_USERS)} may include {name}"


def blind_assertions() -> Iterator[str]:
    for path, text in sources("tests"):
        for name in sorted(set(re.findall(r"\bassert_(?:float|double)_(?:not_)?equal\b", text))):
            yield f"{path}: {name} cannot be trusted with NaN; use assert_near"


if __name__ == "__main__":
    sys.exit("\n".join([*repeated_tags(), *forbidden_includes(), *blind_assertions()]) or 0)
