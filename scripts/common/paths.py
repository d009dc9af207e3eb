"""Where things are. scripts/lib/setup.sh sets the variables."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("QS_BINARY", ROOT / "build" / "quantscope"))
CACHE = Path(os.environ.get("QS_CACHE", Path.home() / ".cache" / "quantscope"))


def shared_file(name: str) -> Path:
    """A third-party model or data set, which the repository does not hold."""
    if "QS_SHARED" not in os.environ:
        raise SystemExit(f"{name} is needed: set QS_SHARED to the folder that holds it")
    return Path(os.environ["QS_SHARED"]) / name
