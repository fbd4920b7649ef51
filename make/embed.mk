# make embed: the sentence-embedding example, on a library that holds only what this machine can use.

.PHONY: embed test-models-examples

embed: setup-library setup-bindings setup-embed
	@$(require_input)
	cmake --preset run -B build/embed $(for_this_machine) -DSERRATE_PYTHON=ON -DPython_EXECUTABLE="$(PYTHON)" $(CMAKE_ARGS)
	cmake --build build/embed --target serrate_python
	PYTHONPATH=build/embed/python "$(PYTHON)" examples/python/embed.py $(call shell_path,$(value INPUT))

test-models: test-models-examples

test-models-examples: stage setup-embed setup-models
	$(STAGE_ENV) CGO_LDFLAGS="-L$(STAGE)/lib" $(PYTHON_ENV) SERRATE_BUILD="$(BUILD)" "$(PYTHON)" -m pytest -q tests/examples
