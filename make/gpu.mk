.PHONY: test-gpu

# The checks of a GPU that are too long for make test.
test-gpu: build
	"$(PYTHON)" scripts/gpu_checks.py "$(BUILD)/tests/serrate_tests" --jobs $(JOBS)
