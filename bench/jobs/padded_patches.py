"""HybridSN at patch 11 with a padded layer, so that tiler too must run every patch."""

from bench.jobs.patch_loops import PatchJob

_JOB = PatchJob(patch=11, padding=1)
write, WAYS = _JOB.write, _JOB.ways
