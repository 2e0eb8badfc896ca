TEST_TOOLS += helm

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
IMAGE ?= isoline.local/isoline
IMAGE_PLATFORM ?= linux/$(shell go env GOHOSTARCH)
# Empty builds on CA roots and a user alone, and pulls nothing.
IMAGE_BASE ?=

# The archives and the image take the same flags, so they hold the same binary and share its build.
release_env = GOWORK=off CGO_ENABLED=0 \
	GOFLAGS="-trimpath -buildvcs=false '-ldflags=-s -w -X github.com/isoline-project/isoline/internal/version.Version=$(VERSION)'"
ko = $(release_env) KO_DOCKER_REPO=$(IMAGE) \
	$(if $(IMAGE_BASE),KO_DEFAULTBASEIMAGE=$(IMAGE_BASE),.cache/plugins/withbase) \
	ko build ./cmd/isoline --bare --image-user=65532:65532 --tags=$(VERSION) \
	--image-label=org.opencontainers.image.version=$(VERSION),org.opencontainers.image.licenses=Apache-2.0
image_file = dist/isoline_$(VERSION)_image.tar
api_baseline := hack/api-baseline.binpb.gz
go_api_baseline := hack/go-api-baseline.tar.zst
goapi = GOWORK=off go -C tools build -o ../.cache/plugins/ ./goapi && GOWORK=off .cache/plugins/goapi

.PHONY: dist image image-push image-tools check-dist check-image lint-chart lint-api api-baseline proto-imports

dist: ## Build archives and the chart into dist/ (options: VERSION, PLATFORMS)
	@hack/tools helm
	$(release_env) hack/dist $(VERSION) $(PLATFORMS)

# The second tag is what the chart in a checkout asks for.
image: image-tools ## Build the image into dist/, with no daemon or registry (options: IMAGE, IMAGE_BASE)
	@mkdir -p dist
	$(ko) --tags=devel --platform=$(IMAGE_PLATFORM) --sbom=none --push=false --tarball=$(image_file)

image-push: image-tools ## Build the image for each Linux platform, and push it to IMAGE
	$(if $(filter file,$(origin IMAGE)),$(error name the repository, as in IMAGE=registry.example.com/isoline))
	$(ko) $(addprefix --platform=,$(filter linux/%,$(PLATFORMS)))

image-tools:
	@hack/tools ko
	GOWORK=off go -C tools build -o ../.cache/plugins/ ./withbase

check-dist: PLATFORMS = $(shell go env GOHOSTOS)/$(shell go env GOHOSTARCH)
check-dist: dist tools ## Unpack this machine's archive outside the checkout, and run the main job with it
	hack/check-dist $(VERSION) dist/isoline_$(VERSION)_$(subst /,_,$(PLATFORMS)).tar.gz

check-image: image ## Check the image's user, files and binary (Linux)
	hack/check-image $(VERSION) $(image_file)

lint: lint-chart lint-api

lint-chart:
	@hack/tools helm
	helm lint --strict --quiet deploy/chart
	for values in deploy/values/*.yaml; do helm lint --strict --quiet deploy/chart --values $$values || exit; done

lint-api: proto-imports
	buf breaking proto --against $(api_baseline)
	$(goapi) $(go_api_baseline)

api-baseline: proto-imports ## Record the API that `make lint` holds later changes to
	buf build proto --exclude-source-info --output $(api_baseline)
	$(goapi) -write $(go_api_baseline)

# Not `generate`, which would mend stale files before lint has seen them.
proto-imports:
	@hack/tools buf
	GOWORK=off go -C tools run ./protodeps ../.cache/proto
