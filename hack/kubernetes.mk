# It is not part of `make test`, since Kubernetes takes minutes to build.
.PHONY: test-new-kubernetes
test-new-kubernetes: tools ## Build Kubernetes 1.37, and run the workloads on it with its own PodGroups turned on
	@hack/tools new-kubernetes
	PATH='$(CURDIR)/.cache/new-kubernetes/bin':"$$PATH" go test $(TESTFLAGS) ./integration/workloads -new-kubernetes
