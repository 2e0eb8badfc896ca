# It is not part of `make test`, since Kubernetes takes minutes to build.
.PHONY: test-new-kubernetes
test-new-kubernetes: tools ## Build Kubernetes 1.37, and test workloads and placement on it
	@hack/tools new-kubernetes
	PATH='$(CURDIR)/.cache/new-kubernetes/bin':"$$PATH" go test $(TESTFLAGS) ./integration/workloads ./integration/placement -new-kubernetes
