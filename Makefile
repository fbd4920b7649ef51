# A thin front to the CMake presets. Each make/*.mk adds its own targets as prerequisites of the ones here.

define HELP
make run [INPUT=file]   build, then run attention over a text's lines, on the GPU if there is one
make embed [INPUT=file] download MiniLM, embed a text's lines, and print the closest pairs
make test               every suite that needs neither PyTorch nor a model
make test-models        the suites that do
make test-transformers  every model type of transformers, against its eager attention
make test-gpu           10,000 random draws and compute-sanitizer, on a GPU
make test-aarch64       the C++ suites of an aarch64 build, under qemu
make sanitize           the suites under AddressSanitizer, UBSan and ThreadSanitizer
make fuzz               each fuzzer, for 10 minutes
make lint [FILES=...]   check with the formatters, linters and type checker
make format [FILES=...] rewrite with the formatters
make bench              the benchmarks, beside the peers
make install PREFIX=dir the library, headers, serrate.pc, CMake package and serrate command
make dist               the wheel, source archive, jar and prefix tarball, in dist/
make clean              remove build/ and dist/
endef

PREFIX ?= /usr/local
# More arguments for CMake, such as -DSERRATE_CUDA=OFF.
CMAKE_ARGS ?=
# The environment for Python tools. It is made if it does not exist.
VENV := build/venv
JOBS ?= $(shell nproc)

override VENV := $(if $(filter /%,$(firstword $(VENV))),,$(CURDIR)/)$(VENV)
PYTHON := $(VENV)/bin/python
BUILD := $(CURDIR)/build/dev
STAGE := $(CURDIR)/build/stage
DIST := $(CURDIR)/dist
STAGE_ENV := PKG_CONFIG_PATH="$(STAGE)/lib/pkgconfig" LD_LIBRARY_PATH="$(STAGE)/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

# This machine's GPUs that can be used, as in 86 120.
gpus = $(filter-out 5% 6% 7%,$(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
                                     | grep -xE '[0-9]+\.[0-9]' | tr -d .))
architectures = -DSERRATE_CUDA_ARCHITECTURES=$(shell echo $1 | tr ' ' ,)
# Hopper's code holds both paths. Every build for the tests takes the same, so ccache compiles each file once.
TEST_CMAKE_ARGS = $(call architectures,90 $(gpus)) $(CMAKE_ARGS)

# Quotes a path for the shell. Some shells leave the ~ of PREFIX=~/dir to us.
shell_path = '$(subst ','\'',$(if $(filter ~/%,$(firstword $1)),$(patsubst ~/%,$(HOME)/%,$1),$1))'

MAKEFLAGS += --no-builtin-rules
.NOTPARALLEL:
.PHONY: help configure build stage release install test test-ctest test-models lint format bench dist clean always

help:
	@$(info $(HELP)):

# setup-GROUP installs what requirements/GROUP.apt and requirements/GROUP.txt list.
setup-%: always
	@scripts/setup.sh "$(VENV)" $*

configure: setup-library setup-command setup-bindings setup-test
	cmake --preset dev -DPython_EXECUTABLE="$(PYTHON)" $(TEST_CMAKE_ARGS)

build: configure
	cmake --build --preset dev

stage: build
	cmake --install "$(BUILD)" --prefix "$(STAGE)"

release: setup-library setup-command
	cmake --preset release $(CMAKE_ARGS)
	cmake --build --preset release

install: release
	cmake --install build/release --strip --prefix $(call shell_path,$(PREFIX))

test: test-ctest

test-ctest: build
	ctest --preset dev

lint: setup-lint configure
	"$(PYTHON)" scripts/lint.py --build "$(BUILD)" --jobs $(JOBS) $(FILES)

format: setup-lint
	"$(PYTHON)" scripts/lint.py --fix $(FILES)

clean:
	rm -rf build dist

include $(sort $(wildcard make/*.mk))
