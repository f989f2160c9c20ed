"""HybridSN at patch 25, which tiler rewrites as a dense network."""

from bench.jobs.patch_loops import PatchJob

_JOB = PatchJob(patch=25, padding=0)
write, WAYS = _JOB.write, _JOB.ways
