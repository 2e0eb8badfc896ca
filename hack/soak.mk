SOAK ?= 10m
SEED ?= 0
SOAK_RUN = go test ./integration/faults -run '^$$' -benchtime 1x -timeout 0 -seed=$(SEED)

.PHONY: soak recovery

soak: tools ## Cause random faults under churn, and check for leaks (options: SOAK=10m SEED=N)
	$(SOAK_RUN) -bench Soak -soak=$(SOAK)

recovery: tools ## Measure how long the loss of each process holds up writes
	$(SOAK_RUN) -bench Recovery
