# make bench: serrate beside its peers. BENCH_ARGS goes to the benchmark, as in BENCH_ARGS="attention:queries --peers fa2".

BENCH_ARGS ?=

.PHONY: bench-peers bench-host-time bench-tokenizer bench-modernbert bench-one-query test-models-bench

test-models: test-models-bench
bench: bench-peers $(if $(BENCH_ARGS),,bench-host-time bench-tokenizer bench-modernbert bench-one-query)

bench-peers: build setup-bench
	PYTHONPATH="$(BUILD)/python" "$(PYTHON)" -m benchmarks --chart build/chart.svg --json build/figures.json $(BENCH_ARGS)

bench-host-time: stage
	$(CC) -std=c99 -O2 benchmarks/host_time.c -o "$(BUILD)/host_time" $$($(STAGE_ENV) pkg-config --cflags --libs serrate)
	$(STAGE_ENV) "$(BUILD)/host_time"

# transformers needs an older tokenizers, so this peer has a folder of its own.
build/peers/tokenizers: | setup-bench
	"$(PYTHON)" -m pip install --quiet --no-deps --target build/peers tokenizers==1.0.1

bench-tokenizer: build build/peers/tokenizers
	PYTHONPATH="$(BUILD)/python:build/peers" "$(PYTHON)" -m benchmarks.tokenizer

bench-modernbert: build setup-bench
	PYTHONPATH="$(BUILD)/python" "$(PYTHON)" -m benchmarks.modernbert

bench-one-query: build setup-bench
	PYTHONPATH="$(BUILD)/python" "$(PYTHON)" -m benchmarks.one_query

test-models-bench: build setup-bench
	PYTHONPATH="$(BUILD)/python" "$(PYTHON)" -m pytest -q benchmarks/tests
