# RELEASED is the commit that upgrades are tested from.
RELEASED ?= 96a2cd7
released_dir = $(CURDIR)/.cache/released/$(RELEASED)

.PHONY: check-upgrade upgrade-dump

check-upgrade: tools ## Run the released watcher, writer, service and CLI beside today's
	@if ! git cat-file -e '$(RELEASED)^{commit}' 2>/dev/null; then \
		echo 'Skipping check-upgrade: this checkout lacks the commit $(RELEASED). In a shallow clone, run `git fetch --unshallow`.'; \
	else \
		hack/build-released $(RELEASED) '$(released_dir)' && \
		ISOLINE_RELEASED='$(released_dir)' go test $(TESTFLAGS) ./integration/upgrade; \
	fi

upgrade-dump: tools ## Have the released binary write the database dump that the tests open (needs pg_dump)
	hack/build-released $(RELEASED) '$(released_dir)'
	ISOLINE_RELEASED='$(released_dir)' go test ./integration/upgrade -run TestRecordTheDump -record
