# The suites of the Python package, and of the graph and text layers, which are written with it.
# The tests marked `frameworks` need PyTorch, JAX or a downloaded model.

PYTHON_ENV := PYTHONPATH="$(BUILD)/python"
PYTEST_PACKAGE := $(PYTHON_ENV) "$(PYTHON)" -m pytest -q bindings/python/tests tests/graph tests/text

.PHONY: test-python test-models-python test-transformers

test: test-python
test-models: test-models-python

test-python: build
	$(PYTEST_PACKAGE) -m "not frameworks"

test-models-python: build setup-models
	$(PYTEST_PACKAGE) -m frameworks

test-transformers: build setup-models
	$(PYTHON_ENV) OMP_NUM_THREADS=1 "$(PYTHON)" bindings/python/tests/transformers_sweep.py $(SWEEP_ARGS)

.PHONY: bench-python
bench: $(if $(BENCH_ARGS),,bench-python)

bench-python: build setup-bench
	$(PYTHON_ENV) "$(PYTHON)" benchmarks/python_host_time.py
	$(PYTHON_ENV) "$(PYTHON)" -m benchmarks.host_calls
