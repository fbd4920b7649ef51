# The C++ suites of an aarch64 build, under qemu; see docs/testing.md.

.PHONY: test-aarch64

test-aarch64: setup-library setup-command setup-aarch64 build/arm64-packages
	cmake --preset aarch64 $(CMAKE_ARGS)
	cmake --build --preset aarch64
	ctest --preset aarch64 --parallel $(JOBS)

# The two libraries that are more than headers. cmake/Aarch64.cmake looks for them here.
build/arm64-packages:
	scripts/unpack_arm64.sh $@ libpcre2-dev libutf8proc-dev
