# The sanitizers and the fuzzers; see docs/fuzzing.md. The usual test program runs with a sanitized library preloaded.

FUZZ_SECONDS ?= 600
FUZZERS ?=

.PHONY: sanitize sanitize-short sanitize-address sanitize-thread sanitize-graphs fuzz fuzz-short asan tsan test-program

ASAN := scripts/sanitized.sh asan
TSAN := SERRATE_TEST_BACKENDS=cpu OMP_NUM_THREADS=4 scripts/sanitized.sh tsan
# The soak suite measures the system's heap, which the sanitizers replace. The other two fork a process that has threads.
TEST_PROGRAM := "$(BUILD)/tests/serrate_tests" --no-intro \
  --test-suite-exclude=robustness/soak,robustness/fork,robustness/pool
RUN_FUZZERS := "$(PYTHON)" tests/fuzz/run.py build/asan $(FUZZERS)
# Without guard bytes, a read past a tensor's end is seen too.
ALL_SUITES = SERRATE_TEST_BACKENDS=cpu SERRATE_TEST_GUARD_BYTES=0 $(ASAN) $(TEST_PROGRAM)
INSTRUCTION_SETS = $(if $(filter aarch64,$(shell uname -m)),dotprod,avx512 avx2) baseline
THREADED_SUITES := robustness/threads,runtime/allocator,attention/streams,core/errors,linear/tuning_file
GRAPH_TESTS := attention_fuse bad_files every_position executor generic_kernels import precision random_graphs remove_padding rules

sanitize: sanitize-address sanitize-graphs sanitize-thread

sanitize-short: sanitize-graphs fuzz-short tsan test-program
	$(ALL_SUITES)
	$(TSAN) $(TEST_PROGRAM) --test-suite='$(THREADED_SUITES)'

sanitize-address: asan test-program
	for isa in $(INSTRUCTION_SETS); do SERRATE_CPU_ISA=$$isa $(ALL_SUITES) || exit; done

sanitize-thread: tsan test-program
	$(TSAN) $(TEST_PROGRAM)

# The graph layer is mostly tested from Python. Its tests' graphs seed the ONNX fuzzer, which also looks for leaks.
# AddressSanitizer holds freed memory back, so the test of flat memory is left out.
sanitize-graphs: asan
	OMP_NUM_THREADS=1 ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=build/asan/python:tests/fuzz SERRATE_FUZZ_SEEDS=build/asan/fuzz/seeds/onnx \
	  $(ASAN) "$(PYTHON)" -m pytest -q --capture=sys -p record_models -m "not frameworks" -k "not memory_stays_flat" \
	  $(GRAPH_TESTS:%=tests/graph/test_%.py) bindings/python/tests/test_model.py tests/text

fuzz: sanitize-graphs
	$(RUN_FUZZERS) --seconds $(FUZZ_SECONDS)

fuzz-short: sanitize-graphs
	$(RUN_FUZZERS) --runs 3000

asan: setup-library setup-bindings setup-test setup-sanitize
	cmake --preset asan -DPython_EXECUTABLE="$(PYTHON)"
	cmake --build build/asan --target all fuzzers

tsan: setup-library setup-sanitize
	cmake --preset tsan
	cmake --build build/tsan

test-program: configure
	cmake --build --preset dev --target serrate_tests
