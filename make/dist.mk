# The packages in dist/, and the tests that use them as a user would.

.PHONY: dist-python dist-prefix test-dist test-packaging test-models-packaging
dist: dist-python dist-prefix
test: test-packaging
test-models: test-models-packaging

# scikit-build-core would call the same compilers by other names, and ccache would compile everything again.
COMPILERS = CC="$${CC:-cc}" CXX="$${CXX:-c++}"

# The wheel is built from the source archive. auditwheel gives it its manylinux tag.
dist-python: setup-library setup-bindings setup-test
	rm -rf build/wheel "$(DIST)"/serrate-*.whl
	$(COMPILERS) "$(PYTHON)" -m build --outdir build/wheel .
	PATH="$(VENV)/bin:$$PATH" "$(PYTHON)" -m auditwheel repair --wheel-dir "$(DIST)" build/wheel/*.whl
	mv build/wheel/*.tar.gz "$(DIST)"

dist-prefix: release
	rm -rf build/tarball && mkdir -p "$(DIST)"
	name=serrate-$$(pkg-config --modversion build/release/serrate.pc)-linux-$$(uname -m) && \
	  cmake --install build/release --strip --prefix build/tarball/$$name >/dev/null && \
	  tar --create --gzip --owner=0 --group=0 --file "$(DIST)/$$name.tar.gz" --directory build/tarball $$name

# The tests' packages lack most GPUs' code, so they stay out of dist/.
TEST_DIST := $(CURDIR)/build/dist
PACKAGING_ENV = $(COMPILERS) CMAKE_ARGS=$(call shell_path,$(TEST_CMAKE_ARGS)) SERRATE_DIST="$(TEST_DIST)"
PYTEST_PACKAGING = $(PACKAGING_ENV) "$(PYTHON)" -m pytest tests/packaging

test-dist:
	$(MAKE) dist DIST="$(TEST_DIST)" CMAKE_ARGS=$(call shell_path,$(TEST_CMAKE_ARGS))

test-packaging: test-dist
	$(PYTEST_PACKAGING) -m "not frameworks"

test-models-packaging: test-dist setup-models
	$(PYTEST_PACKAGING) -m frameworks
