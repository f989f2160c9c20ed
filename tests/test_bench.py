import json
import subprocess
import sys

import numpy as np
import pytest

from bench import entries, gate, peer_jobs, peers, rss, runner
from bench.compare import CHUNK_ROWS, compare
from bench.workloads import WORKLOADS, write_scene

SMALL = ["--shape", "100x200", "--repeats", "1"]
REPORT_KEYS = {
    "environment": "cpu architecture os python numpy visible_logical_cpus library_thread_limits gpu_used",
    "input": "shape_hwb dtype element_mib construction",
    "method": "core halo output_stride repeats timed_region peak cache comparison",
    "equivalence": "max_abs_logit_error mean_abs_logit_error label_disagreement_fraction allclose atol rtol",
    "summary": "eager tiled",
}


def corrupt_outputs(monkeypatch, module, is_target):
    """Make `module` see one wrong value at the very end of some jobs' output."""

    def measure(job):
        measurement = runner.measure(job)
        if is_target(job):
            np.load(job.options["out"], mmap_mode="r+")[-1, -1, -1] += 0.01
        return measurement

    monkeypatch.setattr(module, "measure", measure)


def run_peers(tmp_path, *contenders):
    path = tmp_path / "peers.json"
    status = peers.main(["reference", *SMALL, "--cores", "32", "--only", *contenders, "--json", str(path)])
    report = json.loads(path.read_text())["workloads"]["reference"]
    return status, {contender["name"]: contender["status"] for contender in report["contenders"]}


def test_rss_report(tmp_path):
    path = tmp_path / "report.json"
    command = [sys.executable, "-m", "bench.rss", "--shape", "100x200", "--repeats", "2", "--json", path]
    subprocess.run(command, cwd=runner.CHECKOUT, check=True)
    report = json.loads(path.read_text())
    assert set(report) == {"measurement_date", "runs", *REPORT_KEYS}
    for section, keys in REPORT_KEYS.items():
        assert set(keys.split()) <= set(report[section])
    assert set(report["summary"]["tiled"]) == {"median_wall_seconds", "peak_rss_mib_range"}
    assert report["equivalence"]["max_abs_logit_error"] == 0.0
    order = [(run["mode"], run["repeat"]) for run in report["runs"]]
    assert order == [("eager", 1), ("tiled", 1), ("tiled", 2), ("eager", 2)]
    eager, tiled = report["runs"][:2]
    assert tiled["wall_seconds"] > 0
    assert tiled["peak_rss_mib"] >= tiled["baseline_highwater_rss_mib"] > 0
    assert eager["stats"]["tiles"] == 1
    assert tiled["stats"] == {
        "tiles": 6,
        "read_pixels": 108 * 216,
        "max_read_shape": [100, 104, 32],
        "max_read_bytes": 100 * 104 * 32 * 4,
        "read_amplification": pytest.approx(108 * 216 / (100 * 200)),
    }


def test_rss_fails_on_a_mismatch(monkeypatch, capsys):
    corrupt_outputs(monkeypatch, rss, lambda job: "halo" in job.options)
    assert rss.main(SMALL) == 1
    assert "MISMATCH" in capsys.readouterr().err


def test_rss_reports_a_refusal(capsys):
    assert rss.main([*SMALL, "--halo", "1"]) == 1
    assert "GeometryError" in capsys.readouterr().err


def test_tiler_and_the_peers_agree(tmp_path):
    contenders = ["tiler", "tiler-high", "tiler-core96", "onnxruntime", "dask", "onnxruntime-whole"]
    assert run_peers(tmp_path, *contenders) == (0, dict.fromkeys(contenders, "ok"))


def test_peers_fails_on_a_mismatch(monkeypatch, tmp_path):
    corrupt_outputs(monkeypatch, entries, lambda job: job.options["core"] == (32, 32))
    assert run_peers(tmp_path, "onnxruntime") == (1, {"onnxruntime": "mismatch"})


def test_a_failing_peer_is_listed(monkeypatch, tmp_path):
    monkeypatch.setattr(peers, "ENGINES", ["absent"])
    status, listed = run_peers(tmp_path, "absent")
    assert status == 0
    assert listed["absent"].startswith("failed: ModuleNotFoundError")


def test_a_job_past_its_time_limit_fails():
    with pytest.raises(runner.JobError, match="Not done after"):
        runner.measure(runner.Job("ours", {}, time_limit=0.001))


def test_the_sweep_is_not_misled_by_one_slow_run(monkeypatch):
    times = {64: [5.5, 4.0], 128: [5.0, 5.1], 256: [9.0]}
    monkeypatch.setattr(
        peer_jobs, "measure", lambda job: runner.Measurement(times[job.options["core"][0]].pop(0), 0, 0, {}, "")
    )
    settings = [peer_jobs.Setting((side, side)) for side in times]
    swept = peer_jobs.PeerJobs(WORKLOADS["unet"], "model", "scene").sweep("onnxruntime", settings, "out")
    assert list(swept.values()) == [4.0, 5.0, 9.0]


def test_scene_depends_only_on_coordinates(tmp_path):
    write_scene(tmp_path / "small.npy", 40, 9, 3)
    write_scene(tmp_path / "large.npy", 70, 20, 3)
    np.testing.assert_array_equal(np.load(tmp_path / "small.npy"), np.load(tmp_path / "large.npy")[:40, :9])


def test_nan_in_a_later_chunk_is_never_within_tolerance():
    expected = np.ones((CHUNK_ROWS + 1, 2, 2))
    actual = expected.copy()
    actual[-1] = np.nan
    assert compare(expected, expected).within_tolerance
    assert not compare(actual, expected).within_tolerance


def test_psutil_stands_in_without_proc(tmp_path):
    script = f"""
from bench import memory
memory.STATUS = memory.Path({str(tmp_path / "absent")!r})
peak = memory.peak_meter()
before = peak()
held = b"x" * (64 * memory.MIB)
assert peak() - before > 60 and "psutil" in memory.describe_meter()
"""
    subprocess.run([sys.executable, "-c", script], cwd=runner.CHECKOUT, check=True)


@pytest.mark.parametrize(
    ("profile", "measured", "verdict"),
    [
        ("pr", {"end to end": 0.6, "compute": 0.5}, "ok"),
        ("long-term", {"end to end": 0.6, "compute": 0.5}, "SLOWER: end to end"),
        ("pr", {"end to end": 0.5, "compute": 0.65}, "SLOWER: compute"),
        ("pr", {"end to end": 0.5, "compute": 0.4, "write": 0.02}, "ok"),
        ("pr", {"end to end": 0.39, "compute": 0.3}, "faster: renew the baseline"),
    ],
)
def test_the_gate(profile, measured, verdict):
    baseline = {"end to end": 0.5, "compute": 0.4, "write": 0.005}
    assert gate.verdict(measured, baseline, gate.PROFILES[profile]) == verdict
    assert gate.verdict(measured, None, gate.PROFILES[profile]) == "NO BASELINE"
