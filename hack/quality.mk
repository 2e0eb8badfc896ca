# QUALITY_DATA is a folder with a published network and faults. See docs/quality.md.
QUALITY_DATA ?= $(ISOLINE_UPSTREAM_DATA)

.PHONY: bench-quality
bench-quality: ## Simulate weeks of jobs beside models of other schedulers (options: QUALITY_DATA=folder, QUALITYFLAGS=-help)
	go run ./integration/cmd/quality -data '$(QUALITY_DATA)' $(QUALITYFLAGS)
