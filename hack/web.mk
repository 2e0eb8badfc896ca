.PHONY: chromium screenshot bench-web

# It is not among TEST_TOOLS, as the demo and the unit tests do without it.
test test-integration: chromium

chromium:
	@hack/tools chromium

screenshot: build tools chromium ## Retake docs/images/map.png from the demo
	go build -o bin/demo ./integration/cmd/demo
	go run ./integration/cmd/screenshot

bench-web: chromium ## Measure the map's frames and updates at 5,000 nodes
	go test ./integration/web -run '^$$' -bench Map -benchtime 40x
