# The manual's links, names and blocks of code.

PYTEST_DOCS = $(STAGE_ENV) CGO_LDFLAGS="-L$(STAGE)/lib" $(PACKAGING_ENV) PYTHONPATH="$(BUILD)/python" \
              "$(PYTHON)" -m pytest -q tests/docs

.PHONY: test-docs test-models-docs
test: test-docs
test-models: test-models-docs

test-docs: stage
	$(PYTEST_DOCS) -m "not frameworks"

test-models-docs: stage test-dist setup-docs setup-embed setup-models
	$(PYTEST_DOCS) -m frameworks
