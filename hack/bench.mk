# BENCH picks benchmarks, as -bench does. The results are in the format that benchstat reads.
BENCH ?= .
BENCH_OUT ?= bin/bench
# BENCH_RESULTS may name the files of several runs. The first that has a result counts.
BENCH_RESULTS ?= $(BENCH_OUT).txt

.PHONY: bench bench-docs
bench: tools ## Measure the real stack at full scale (see docs/performance.md)
	@mkdir -p $(dir $(BENCH_OUT))
	set -o pipefail; { \
		go test -run '^$$' -bench '$(BENCH)' -benchtime 5s -p 1 ./services/topology/placement ./services/topology/disruption ./services/topology/store && \
		go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h -p 1 ./integration/bench ./integration/fleet; \
	} | tee $(BENCH_OUT).txt
	go run ./integration/cmd/scorecard -chart $(BENCH_OUT).svg < $(BENCH_OUT).txt

bench-docs: ## Put the results of make bench in docs/performance.md and its chart
	set -o pipefail; cat $(BENCH_RESULTS) | go run ./integration/cmd/scorecard -update docs/performance.md -chart docs/images/bench.svg
