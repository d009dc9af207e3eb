"""The arguments that every peer takes."""

import argparse
from pathlib import Path

from common.workloads import WORKLOADS


def peer_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workload", type=WORKLOADS.__getitem__, help=", ".join(WORKLOADS))
    parser.add_argument("data", type=Path, help="the samples, as HDF5")
    parser.add_argument("output", type=Path)
    return parser
