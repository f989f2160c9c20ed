"""The command-line options that the benchmarks share."""

import argparse
from pathlib import Path

from bench.workloads import WORKLOADS
from tiler.geometry import Size


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write the report there")
    return parser


def add_repeats(parser: argparse.ArgumentParser, default: int) -> None:
    parser.add_argument("--repeats", type=positive, default=default, help="runs of each job (default: %(default)s)")


def add_workload_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shape", type=size, metavar="ROWSxCOLUMNS", help="of the scene (default: the workload's)")
    parser.add_argument("--threads", type=positive, help="default: the workload's")


def add_workloads(parser: argparse.ArgumentParser) -> None:
    # `choices` would reject the default, which is a list.
    def workload(name: str) -> str:
        if name not in WORKLOADS:
            raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(WORKLOADS)}")
        return name

    summary = f"of {', '.join(WORKLOADS)} (default: the first two)"
    parser.add_argument("workloads", nargs="*", type=workload, default=list(WORKLOADS)[:2], help=summary)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def size(text: str) -> Size:
    """`768x1024`, or `96` for a square."""
    rows, separator, columns = text.partition("x")
    return positive(rows), positive(columns if separator else rows)
