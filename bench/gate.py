"""Has tiler become slower? Each time is a ratio to an ONNX Runtime loop in the same round, beside a committed baseline.

Exits with 1 if a scenario is slower than the profile allows, gives a wrong output, or has no baseline for this CPU.
"""

import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bench import arguments
from bench.compare import HIGH_TOLERANCE, TOLERANCE
from bench.contenders.ours import STAGES
from bench.entries import Entry
from bench.networks import adapt_for_peers
from bench.peer_jobs import THREADINGS, PeerJobs, Setting
from bench.report import cpu_name, print_table, write_json
from bench.runner import Job, interleaved, measure
from bench.workloads import WORKLOADS, fixture
from tiler.geometry import Size
from tiler.models.native.target import host_target

BASELINE = Path(__file__).with_name("baseline.json")
END_TO_END = "end to end"
PROFILES = {"pr": 0.25, "long-term": 0.15}  # how much slower, end to end; a stage may be twice that
GAIN = 0.2
SMALLEST_STAGE = 0.05  # of the whole: a shorter one is mostly noise
Ratios = Mapping[str, float]


class Scenario(NamedTuple):
    workload: str
    size: Size
    peer_core: int
    options: Mapping[str, Any] = {}


SCENARIOS = {
    "reference": Scenario("reference", (1536, 2048), 192),
    "reference in small cores": Scenario("reference", (1536, 2048), 192, {"core": 96}),
    "unet": Scenario("unet", (1024, 2048), 1024),
    "unet, high": Scenario("unet", (1024, 2048), 1024, {"quality": "high"}),
    "200 bands": Scenario("200-bands", (1024, 1024), 192),
    "depthwise": Scenario("depthwise", (3072, 3072), 192),
}


def measured_ratios(scenario: Scenario, repeats: int) -> Ratios | str:
    """Or what went wrong."""
    workload = WORKLOADS[scenario.workload].overridden(scenario.size, None)
    with fixture(workload) as files:
        out, expected = files.folder / "out.npy", files.folder / "expected.npy"
        peers = PeerJobs(workload, adapt_for_peers(files.model, workload.layout, files.folder), files.source)
        setting = Setting((scenario.peer_core, scenario.peer_core), THREADINGS[1])
        options = {"model": files.model, "source": files.source, "out": out, "threads": workload.threads}
        tolerance = HIGH_TOLERANCE if scenario.options.get("quality") == "high" else TOLERANCE
        ours = Entry("tiler", "", Job("ours", {**options, **scenario.options, "by_stage": True}), tolerance=tolerance)
        peer = Entry("peer", "", peers.job("onnxruntime", setting, out))
        measure(peers.job("onnxruntime", setting, expected))
        ours.run(expected)  # fills the cache
        ours.forget()
        for _, entry in interleaved([ours, peer], repeats):
            entry.run(expected)
    if faults := [
        f"{one.name}: {status}" for one in (ours, peer) if (status := one.report(None, True)["status"]) != "ok"
    ]:
        return "; ".join(faults)
    rounds = [
        {END_TO_END: own.wall_seconds / theirs.wall_seconds}
        | {stage: own.stats[f"{stage}_seconds"] / theirs.wall_seconds for stage in STAGES}
        for own, theirs in zip(ours.runs, peer.runs, strict=True)
    ]
    return {name: round(statistics.median(one[name] for one in rounds), 4) for name in rounds[0]}


def verdict(measured: Ratios, baseline: Ratios | None, allowed: float) -> str:
    if baseline is None:
        return "NO BASELINE"
    slower = [
        name
        for name, ratio in measured.items()
        if ratio > baseline[name] * (1 + allowed * (1 if name == END_TO_END else 2))
        and ratio > SMALLEST_STAGE * measured[END_TO_END]
    ]
    if slower:
        return f"SLOWER: {', '.join(slower)}"
    return "faster: renew the baseline" if measured[END_TO_END] < baseline[END_TO_END] * (1 - GAIN) else "ok"


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    arguments.add_repeats(parser, default=6)
    parser.add_argument("--profile", choices=PROFILES, default="pr")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--renew", action="store_true", help="store what is measured as the baseline")
    options = parser.parse_args(argv)
    by_processor: dict[str, Any] = json.loads(BASELINE.read_text())
    processor = f"{cpu_name()}, {host_target().name} kernels"
    stored = by_processor.get(processor, {})
    rows, measured = [], {}
    for name in options.only:
        ratios, baseline = measured_ratios(SCENARIOS[name], options.repeats), stored.get(name)
        if isinstance(ratios, str):
            rows.append({"Scenario": name, "Verdict": f"FAILED: {ratios}"})
            continue
        measured[name] = ratios
        cells = {
            stage: f"{ratio:.3f}" + (f" ({baseline[stage]:.3f})" if baseline else "") for stage, ratio in ratios.items()
        }
        rows.append({"Scenario": name, **cells, "Verdict": verdict(ratios, baseline, PROFILES[options.profile])})
    print(f"Time over the peer's on {processor}, and in brackets the baseline\n")
    print_table(rows)
    write_json(options.json, {"profile": options.profile, "scenarios": measured})
    if options.renew:
        BASELINE.write_text(json.dumps(by_processor | {processor: stored | measured}, indent=2) + "\n")
        return int(len(measured) < len(rows))
    return int(not all(row["Verdict"].startswith(("ok", "faster")) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
