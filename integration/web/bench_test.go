package web

import (
	"fmt"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/proto"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	"github.com/isoline-project/isoline/services/topology/query"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/web"
)

// serveLargeFleet serves 5,000 nodes, unevenly used, in 10 blocks of 25 racks.
func serveLargeFleet(tb testing.TB) string {
	var objects []string
	for i, node := range (sandbox.Fleet{Blocks: 10, RacksPerBlock: 25, NodesPerRack: 20}).Nodes() {
		objects = append(objects, fmt.Sprintf(`---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %[1]q, "labels": {%[2]q: %[3]q, %[4]q: %[5]q}},
 "status": {"allocatable": {"nvidia.com/gpu": "8"}, "conditions": [{"type": "Ready", "status": %[6]q}]}}
---
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %[1]q, "namespace": "default"},
 "spec": {"nodeName": %[1]q, "containers": [{"resources": {"requests": {"nvidia.com/gpu": "%[7]d"}}}]}}
`, node.Name, sandbox.BlockLabel, node.Labels[sandbox.BlockLabel], sandbox.RackLabel, node.Labels[sandbox.RackLabel],
			map[bool]string{true: "True", false: "False"}[i%250 != 77], min(max(i/20*7%23*4-i%20*4, 0), 8)))
	}
	server := rpc.Transport{}.NewServer(telemetry.Discard(), query.Status)
	query.NewDetached([]*view.View{view.Of("large", fleettest.Facts(tb, objects...), time.Now())}).Register(server)
	handler, err := web.New(server)
	harness.Must(tb, err)
	site := httptest.NewServer(handler)
	tb.Cleanup(site.Close)
	return site.URL
}

// frames paints n frames, each from a new place and at a new scale, and gives the mean in
// milliseconds. Reading a pixel makes the browser finish each frame.
const frames = `async (n, zoom) => {
	const [{feed}, {layOut}, {framing}, {modeOf}, {Painter}] =
		await Promise.all(["feed", "layout", "camera", "looks", "paint"].map((m) => import("./static/" + m + ".js")));
	const canvas = document.querySelector("canvas"), screen = {w: canvas.clientWidth, h: canvas.clientHeight};
	const painter = new Painter(canvas), scene = {layout: layOut(feed.fleet, 1.6), look: modeOf("").look, marks: {}};
	const home = framing(scene.layout.root, screen), start = performance.now();
	for (let i = 0; i < n; i++) {
		painter.paint(scene, {x: home.x + i % 20, y: home.y, scale: home.scale * zoom * (1 - i % 20 / 200)}, screen);
		painter.ctx.getImageData(0, 0, 1, 1);
	}
	return String((performance.now() - start) / n);
}`

// updates fetches and lays out the fleet n times, as the page does when it changes, and
// gives the mean in milliseconds.
const updates = `async (n, nodes) => {
	const [{call}, {buildFleet}, {layOut}] = await Promise.all(["api", "fleet", "layout"].map((m) => import("./static/" + m + ".js")));
	const start = performance.now();
	for (let i = 0; i < n; i++) {
		const {clusters} = await call("TopologyService/GetMap", {});
		if (layOut(buildFleet(clusters, []), 1.6).tiles.length !== nodes) throw new Error("nodes are missing");
	}
	return String((performance.now() - start) / n);
}`

// threadSeconds is the CPU time of the page's main thread, which a busy machine does not inflate.
func threadSeconds(b *testing.B, p tab) float64 {
	reply, err := proto.PerformanceGetMetrics{}.Call(p.page)
	harness.Must(b, err)
	for _, metric := range reply.Metrics {
		if metric.Name == "ThreadTime" {
			return metric.Value
		}
	}
	b.Fatal("the browser does not report ThreadTime")
	return 0
}

func BenchmarkMap(b *testing.B) {
	p := newTab(b, serveLargeFleet(b))
	p.load("")
	p.sees("#panel", "5,000 nodes")
	harness.Must(b, proto.PerformanceEnable{}.Call(p.page))
	measure := func(name, function string, arg int) {
		b.Run("nodes=5000/"+name, func(b *testing.B) {
			before := threadSeconds(b, p)
			result, err := p.eval(function, b.N, arg)
			harness.Must(b, err)
			millis, err := strconv.ParseFloat(result, 64)
			harness.Must(b, err)
			b.ReportMetric(millis*1e6, "ns/op")
			b.ReportMetric((threadSeconds(b, p)-before)*1e9/float64(b.N), "page-cpu-ns/op")
		})
	}
	for _, zoom := range []int{1, 2, 4, 12} {
		measure(fmt.Sprintf("frame/zoom=%d", zoom), frames, zoom)
	}
	measure("update", updates, 5000)
}
