SHELL := bash
.DEFAULT_GOAL := help
export PATH := $(PATH):$(CURDIR)/.cache/bin
# golangci-lint caches findings by content, with the paths at which it first saw them. Shared
# with another checkout, it would look for nolint comments and generated headers over there.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/golangci-lint/$(firstword $(shell cksum <<<'$(CURDIR)'))

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
# What the tests run besides Go. A file in hack/ may add to it.
TEST_TOOLS := kubernetes kubectl postgres pgbouncer libfaketime
# These are compiled, and share most of their packages with Isoline.
TEST_CONTROLLERS := jobset lws
PACKAGES := ./... ./integration/...
RACE_TESTS ?= ./integration/gangs ./integration/history

.PHONY: help build tools test test-unit test-integration test-race lint lint-go generate demo clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-18s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/isoline
	go build -ldflags '-X github.com/isoline-project/isoline/internal/version.Version=$(VERSION)' -o bin/isoline ./cmd/isoline

demo: build ## Run Isoline on a local control plane with a GPU fleet (options: DEMOFLAGS=--help)
	@hack/tools kubernetes postgres kubectl jobset
	go build -o bin/demo ./integration/cmd/demo
	@exec bin/demo $(DEMOFLAGS)

test: tools ## Run all tests (options for go test: TESTFLAGS=-race)
	go test $(TESTFLAGS) $(PACKAGES)
	GOWORK=off go -C tools test ./...

test-unit: tools ## Run the tests of the main module
	go test $(TESTFLAGS) ./...

test-integration: tools ## Run the end-to-end and fault tests
	go test $(TESTFLAGS) ./integration/...

# The packages in which goroutines share state, and then the real processes at work. The test with
# 2,000 waiting gangs is too slow under the detector.
test-race: tools ## Run the race detector on the parts that are concurrent
	go test -race ./internal/access ./internal/rpc ./services/topology ./services/topology/{follow,gangs,model,past,store}
	go build -race -o bin/isoline-race ./cmd/isoline
	ISOLINE_TEST_BINARY=$(CURDIR)/bin/isoline-race GORACE=atexit_sleep_ms=0 go test -skip TestRealNetwork $(RACE_TESTS)

lint: lint-go ## Lint Go and protobuf
	@hack/tools buf
	hack/check-generated
	buf lint
	buf format --diff --exit-code proto
	go vet $(PACKAGES)

lint-go:
	@hack/tools golangci-lint
	golangci-lint run --allow-serial-runners $(PACKAGES)
	cd tools && GOWORK=off golangci-lint run --allow-serial-runners

generate: ## Regenerate code from the .proto files
	@hack/tools buf
	hack/generate

tools: ## Fetch what the tests need and this machine lacks, into .cache
	@hack/tools $(TEST_TOOLS) $(TEST_CONTROLLERS)

clean: ## Remove binaries and fetched tools
	rm -rf bin .cache integration/.cache

-include hack/*.mk
