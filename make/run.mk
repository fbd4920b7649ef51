# make run: the text example, linked by pkg-config to a library that holds only what this machine can use.

INPUT = examples/text/sample.txt

for_this_machine = $(if $(gpus),-DSERRATE_CUDA=ON $(call architectures,$(gpus)),-DSERRATE_CUDA=OFF)
require_input = test -e $(call shell_path,$(value INPUT)) \
                || { echo "INPUT does not exist:" $(call shell_path,$(value INPUT)) >&2; false; }

.PHONY: run
run: setup-library
	@$(require_input)
	cmake --preset run $(for_this_machine) $(CMAKE_ARGS)
	cmake --build --preset run
	cmake --install build/run --prefix build/run/prefix >/dev/null
	$(CC) -std=c99 -O2 examples/text/*.c -o build/run/text_attention -Wl,-rpath,'$$ORIGIN/prefix/lib' \
	  $$(PKG_CONFIG_PATH=build/run/prefix/lib/pkgconfig pkg-config --cflags --libs serrate) -lm
	build/run/text_attention $(call shell_path,$(value INPUT))
