VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X github.com/millrace/millrace/pkg/version.Millrace=$(VERSION)
BIN := $(CURDIR)/build

.PHONY: build install test test-processes test-packages lint demo cluster bench chaos dist clean

build:
	go build -ldflags '$(LDFLAGS)' -o $(BIN)/ ./apps/...

install:
	CGO_ENABLED=0 go install -ldflags '$(LDFLAGS)' ./apps/...

# Tests that drive the built programs gain nothing from the race detector.
# The rest use it wherever a C compiler is at hand.
PROCESS_TESTS := ./apps/e2e/... ./bench/...
RACE := $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v "$$(go env CC)" >/dev/null && echo -race)

test: test-processes test-packages

test-processes: build
	MILLRACE_BIN=$(BIN) go test -vet=off -count=1 $(PROCESS_TESTS)

# pkg goes first: its tests mostly wait, and would leave the processors idle at the end.
test-packages: build
	MILLRACE_BIN=$(BIN) go test -vet=off $(RACE) $$(go list ./pkg/... ./... | grep -vxF "$$(go list $(PROCESS_TESTS))")

lint:
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "needs gofmt: $$unformatted"; exit 1; }
	go vet ./...
	golangci-lint run

demo cluster: build
	go build -o $(BIN)/demo ./contrib/demo
	$(BIN)/demo -bin $(BIN) $(if $(filter cluster,$@),-stay)

bench: build
	go run ./bench -nsqd $(BIN)/nsqd $(BENCHFLAGS)

chaos: build
	go run ./bench/chaos -bin $(BIN) $(CHAOSFLAGS)

# One archive of static programs for each platform, and their checksums.
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 freebsd/amd64 windows/amd64
SHA256SUM := $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name=millrace-$(VERSION)-$$os-$$arch; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -ldflags '$(LDFLAGS)' -o dist/$$name/bin/ ./apps/...; \
		cp -R $(wildcard README.md CHANGELOG.md LICENSE) docs contrib dist/$$name; \
		rm -r dist/$$name/contrib/demo; \
		if [ $$os = windows ]; then (cd dist && zip -qr $$name.zip $$name); else tar -czf dist/$$name.tar.gz -C dist $$name; fi; \
		rm -r dist/$$name; \
	done
	cd dist && $(SHA256SUM) millrace-* >SHA256SUMS

clean:
	rm -rf build dist
