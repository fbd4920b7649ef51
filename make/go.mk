.PHONY: test-go

test: test-go

# Go's build cache does not look at pkg-config's answer, but it does look at CGO_LDFLAGS.
test-go: stage
	cd bindings/go && $(STAGE_ENV) CGO_LDFLAGS="-L$(STAGE)/lib" go test -count=1 ./...
