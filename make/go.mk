.PHONY: test-go bench-goroutines

test: test-go
bench: $(if $(BENCH_ARGS),,bench-goroutines)

# Go's build cache does not look at pkg-config's answer, but it does look at CGO_LDFLAGS.
GO := $(STAGE_ENV) CGO_LDFLAGS="-L$(STAGE)/lib" go

test-go: stage
	cd bindings/go && $(GO) test -count=1 ./...

bench-goroutines: stage setup-bench
	"$(PYTHON)" -X utf8 -c \
	  'from benchmarks.real_texts import sentences; print(*sentences(), sep="\n")' >build/sentences.txt
	folder=$$("$(VENV)/bin/hf" download --quiet sentence-transformers/all-MiniLM-L6-v2 \
	  --include '*.json' --include model.safetensors) && \
	  cd benchmarks/goroutines && $(GO) run . "$$folder" "$(CURDIR)/build/sentences.txt"
