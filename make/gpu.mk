.PHONY: test-gpu test-sm80

test: test-sm80

test-sm80: configure
	cmake --build --preset dev --target portable_for_sm80

# The checks of a GPU that are too long for make test.
test-gpu: build
	"$(PYTHON)" scripts/gpu_checks.py "$(BUILD)/tests/serrate_tests" --jobs $(JOBS)
