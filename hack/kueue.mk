# KUEUE_CASES is a folder with placement cases and Kueue's answers to them, and the program
# `check` that compares Isoline's answers with those. See docs/development.md.
KUEUE_CASES ?=

.PHONY: test-kueue
# The exit status of `check` covers wrong answers. Only its last line counts the wider ones.
test-kueue: build ## Compare placements with Kueue's recorded ones (KUEUE_CASES=folder)
	@test -x '$(KUEUE_CASES)/check' || { echo 'Set KUEUE_CASES to a folder that has the program check.' >&2; exit 2; }
	@for cases in table-tests.jsonl random.jsonl.gz; do \
		echo "$$cases"; \
		report=$$('$(KUEUE_CASES)/check' '$(KUEUE_CASES)'/"$$cases" --isoline bin/isoline --quiet) || failed=1; \
		echo "$$report"; \
		[[ $$(tail -n 1 <<<"$$report") == '0 wrong, 0 wider '* ]] || failed=1; \
	done; exit $${failed:-0}
	go test ./services/topology/simulation -run ModelOfKueue -kueue-cases '$(abspath $(KUEUE_CASES))/random.jsonl.gz'

# It is not part of `make test`, since Kueue takes minutes to build.
.PHONY: test-under-kueue
test-under-kueue: tools ## Build the real Kueue, and place the Jobs and JobSets that it admits
	@hack/tools kueue
	go test $(TESTFLAGS) ./integration/deploy -run TestUnderKueue -kueue
