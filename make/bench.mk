# make bench: serrate beside its peers. BENCH_ARGS goes to the benchmark, as in BENCH_ARGS="attention:queries --peers fa2".

BENCH_ARGS ?=

.PHONY: bench-peers bench-host-time test-models-bench

test-models: test-models-bench
bench: bench-peers $(if $(BENCH_ARGS),,bench-host-time)

bench-peers: build setup-bench
	PYTHONPATH="$(BUILD)/python" "$(PYTHON)" -m benchmarks --chart build/chart.svg --json build/figures.json $(BENCH_ARGS)

bench-host-time: stage
	$(CC) -std=c99 -O2 benchmarks/host_time.c -o "$(BUILD)/host_time" $$($(STAGE_ENV) pkg-config --cflags --libs serrate)
	$(STAGE_ENV) "$(BUILD)/host_time"

test-models-bench: build setup-bench
	PYTHONPATH="$(BUILD)/python" "$(PYTHON)" -m pytest -q benchmarks/tests
