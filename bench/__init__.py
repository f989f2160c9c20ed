"""Benchmarks: `python -m bench.rss`, `bench.peers`, `bench.startup`, `bench.clouds`, `bench.budgets` and `bench.scale`."""

import os

# ONNX Runtime reads this when it is first imported. Workers inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
