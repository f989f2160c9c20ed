"""Benchmarks: `python -m bench.rss`, and likewise peers, startup, clouds, budgets and scale."""

import os

# ONNX Runtime reads this when it is first imported. Workers inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
