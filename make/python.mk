# The Python package's suites. The tests marked `frameworks` need PyTorch, JAX or a downloaded model.

PYTHON_ENV := PYTHONPATH="$(BUILD)/python"
PYTEST_BINDINGS := $(PYTHON_ENV) "$(PYTHON)" -m pytest -q bindings/python/tests

.PHONY: test-python test-models-python test-transformers

test: test-python
test-models: test-models-python

test-python: build
	$(PYTEST_BINDINGS) -m "not frameworks"

test-models-python: build setup-models
	$(PYTEST_BINDINGS) -m frameworks

test-transformers: build setup-models
	$(PYTHON_ENV) OMP_NUM_THREADS=1 "$(PYTHON)" bindings/python/tests/transformers_sweep.py $(SWEEP_ARGS)

.PHONY: bench-python
bench: $(if $(BENCH_ARGS),,bench-python)

bench-python: build setup-bench
	$(PYTHON_ENV) "$(PYTHON)" benchmarks/python_host_time.py
