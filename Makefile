# Each target sets up a virtual environment of its own, with the extras that it needs.
PYTHON ?= python3

# ONNX Runtime, which the tests and benchmarks compare with, reports usage unless told not to.
export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo test lint bench clean

demo: .venv-demo/installed
	.venv-demo/bin/tiler demo

test: .venv-test/installed
	.venv-test/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv-lint/installed
	.venv-lint/bin/ruff check
	.venv-lint/bin/ruff format --check
	.venv-lint/bin/mypy

bench: .venv-bench/installed
	.venv-bench/bin/python -m pip uninstall --quiet --yes openvino-telemetry
	.venv-bench/bin/python -m bench.rss --repeats 3
	.venv-bench/bin/python -m bench.startup
	.venv-bench/bin/python -m bench.peers $(ARGS)

clean:
	rm -rf .venv-demo .venv-test .venv-lint .venv-bench demo-output

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@
