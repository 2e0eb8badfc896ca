package web

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"
	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const ruleAndVolume = `
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: gpu-health}
spec:
  enforcementMode: continuous
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditions: [{type: GPUHealthy, requiredStatus: "True", defaultStatus: "True"}]
  taint: {key: readiness.k8s.io/gpu-health, effect: NoSchedule}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: scratch}
spec:
  capacity: {storage: 2Ti}
  accessModes: [ReadWriteOnce]
  local: {path: /mnt/scratch}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [b1-r2-n3]}]}]}}
`

// markup would show as an image, and run, if any text were taken for HTML.
const markup = `<img src=x onerror=alert(1)>`

// job asks for whole nodes in one rack.
func job(pods int) string {
	return fmt.Sprintf(`apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: %d
  template:
    metadata: {annotations: {isoline.dev/required-level: %s}}
    spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: 8}}}]}
`, pods, sandbox.RackLabel)
}

func gang(name string, size int) (pods []*corev1.Pod) {
	for i := range size {
		pod := sandbox.Pod(fmt.Sprintf("%s-%d", name, i), "", 8)
		pod.Labels = map[string]string{"isoline.dev/gang": name}
		pod.Annotations = map[string]string{"isoline.dev/gang": name, "isoline.dev/gang-size": fmt.Sprint(size), "isoline.dev/required-level": sandbox.RackLabel}
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "isoline.dev/placement"}}
		pods = append(pods, pod)
	}
	return pods
}

// The steps share a fleet of two racks of four nodes, and each starts where the last ended.
func TestMap(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	sb := harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes", "nodereadinessrules"}})
	harness.Must(t, sb.CreateNodes(ctx, sandbox.Fleet{Blocks: 1, RacksPerBlock: 2, NodesPerRack: 4}.Nodes()...))
	harness.Must(t, sb.CreatePods(ctx, sandbox.Pod("busy", "b1-r1-n1", 8), sandbox.Pod("serve", "b1-r2-n3", 8)))
	harness.Must(t, sb.Apply(ctx, ruleAndVolume))
	stack := harness.NewStack(t, sb, harness.StackOptions{Write: "all"})
	harness.Eventually(t, func() error { return stack.Query("diff").Err() })
	p := newTab(t, "http://"+stack.Topology.HTTP)
	s := scene{sb, stack}
	var healthy time.Time

	p.run("it follows the cluster", func(t *testing.T, p tab) {
		p.load("")
		p.sees("#panel", "8 nodes in 1 cluster", "48 of 64")
		p.sees("#live", "Live")
		p.draws(6, "free")
		p.draws(2, "tile")

		healthy = time.Now()
		harness.Must(t, sb.SetCondition(ctx, "b1-r2-n3", "GPUHealthy", corev1.ConditionFalse))
		p.draws(1, "warn")
		p.sees("#glance", "1 unavailable node")
		p.click("#modes a", "Readiness")
		p.draws(7, "calm")
	})

	p.run("a click opens a node, and its link shows the same", func(_ *testing.T, p tab) {
		p.clickAt(p.draws(1, "warn")[0])
		details := []string{
			"block-1", "rack-1-2", "b1-r2-n3 tainted by rule gpu-health",
			"gpu-health GPUHealthy is False, needs True", "scratch 2 TiB", "default/serve 8 GPUs",
		}
		p.sees("#panel", details...)
		p.click("summary", "labels")
		p.sees("#panel", "nvidia.com/gpu.family=hopper")
		p.sees(".history", "node/b1-r2-n3 updated", "GPUHealthy", "applied", "readiness.k8s.io/gpu-health")
		p.load(p.link())
		p.sees("#panel", details...)
		p.sees("#modes [aria-current]", "Readiness")
		p.click(".crumbs a", "rack-1-2")
		p.sees("#panel", "24 of 32", "b1-r2-n4 8 of 8 GPUs free, ready", "HISTORY")
		p.back()
		p.sees("#panel h2", "b1-r2-n3")
	})

	p.run("zooming and dragging are part of the link", func(t *testing.T, p tab) {
		p.load("")
		before := p.draws(1, "warn")[0]
		harness.Must(t, p.page.Mouse.MoveTo(before))
		harness.Must(t, p.page.Mouse.Scroll(0, -200, 1))
		p.await("true", `() => String(location.hash.includes("view="))`)
		zoomed := p.link()
		harness.Must(t, p.page.Mouse.Down(proto.InputMouseButtonLeft, 1))
		harness.Must(t, p.page.Mouse.MoveTo(before.Add(proto.Point{X: -150, Y: 60})))
		harness.Must(t, p.page.Mouse.Up(proto.InputMouseButtonLeft, 1))
		moved := func() error {
			tiles, err := p.patches("warn")
			if err == nil && (len(tiles) != 1 || !near(tiles[0], before.Add(proto.Point{X: -150, Y: 60})) || p.link() == zoomed) {
				err = fmt.Errorf("the tile went from %v to %v, and the link is %s", before, tiles, p.link())
			}
			return err
		}
		harness.Eventually(t, moved)
		p.load(p.link())
		harness.Eventually(t, moved)
		p.sees("#panel h2", "Fleet") // a drag selects nothing
	})

	p.run("a link that is followed just as the camera is saved still opens", func(t *testing.T, p tab) {
		p.load("#open=node/test/b1-r2-n3")
		p.sees(".crumbs", "rack-1-2")
		shown := p.mustEval(`async () => {
			const {adjust, route} = await import("./static/route.js");
			document.querySelector(".crumbs a:last-child").click();
			adjust({view: route.view});
			return location.hash;
		}`)
		if !strings.Contains(shown, "open=domain/") {
			t.Fatalf("the address is %s", shown)
		}
		p.sees("#panel h2", "rack-1-2")
	})

	p.run("keys reach every node, and say where they are", func(_ *testing.T, p tab) {
		p.load("")
		p.sees("#panel h2", "Fleet")
		p.mustEval(`() => document.querySelector("#glance a:last-child").focus()`)
		p.press(input.Tab, input.ArrowRight)
		p.sees("#spoken", "b1-r1-n1, in rack-1-1: 0 of 8 GPUs free, ready")
		p.press(input.ArrowDown, input.ArrowRight, input.ArrowRight)
		p.sees("#spoken", "b1-r2-n3, in rack-1-2: 0 of 8 GPUs free, tainted by rule gpu-health")
		p.press(input.Enter)
		p.sees("#panel h2", "b1-r2-n3")
		p.press(input.Escape)
		p.sees("#panel h2", "Fleet")
	})

	p.run("every control has a name", func(t *testing.T, p tab) {
		tree, err := proto.AccessibilityGetFullAXTree{}.Call(p.page)
		harness.Must(t, err)
		roles, controls := []string{"link", "button", "searchbox", "slider", "application", "progressbar"}, 0
		for _, node := range tree.Nodes {
			if !node.Ignored && slices.Contains(roles, node.Role.Value.Str()) {
				if controls++; node.Name == nil || node.Name.Value.Str() == "" {
					t.Errorf("a %s has no name", node.Role.Value.Str())
				}
			}
		}
		if controls < 20 {
			t.Errorf("found only %d controls", controls)
		}
	})

	p.run("search finds names and labels", func(_ *testing.T, p tab) {
		p.press(input.Slash)
		p.await("search", `() => document.activeElement.id`)
		p.paste("#search", sandbox.RackLabel+"=rack-1-1")
		p.sees("#panel", "4 results", "b1-r1-n4")
		p.draws(3, "free") // the others fade
		p.paste("#search", "block-1/rack-1-2")
		p.sees("#panel", "1 result", "block-1/rack-1-2 4 nodes")
		p.paste("#search", "nowhere")
		p.sees("#panel", "Nothing found")
		p.paste("#search", "R2-N4")
		p.press(input.Enter)
		p.sees("#panel h2", "b1-r2-n4")
		p.load("#open=domain/test/block-1/rack-1-2")
		p.sees("#panel", "rack-1-2", "b1-r2-n1")
	})

	p.run("a manifest is placed, or says what falls short", func(_ *testing.T, p tab) {
		p.load("")
		p.click("#tabs a", "Place a workload")
		p.sees("#place", "Paste a manifest")
		p.paste("#manifest", strings.ReplaceAll(job(3), "\n", "\r\n"))
		p.click("#ask", "")
		p.sees("#panel", "It fits in test", "train-2")
		p.draws(3, "accent")
		p.paste("#manifest", job(4))
		p.click("#ask", "")
		p.sees("#panel", "It does not fit", "block-1/rack-1-1 3 of 4 pods fit", "nvidia.com/gpu", "gpu-health")
		p.draws(0, "accent")
		p.load(p.link())
		p.sees("#panel", "It does not fit")
		p.holds("#manifest", job(4))
		p.click("#example", "")
		p.sees("#panel", "of 8 pods fit")
	})

	p.run("markup stays text", func(_ *testing.T, p tab) {
		const images = `() => String(document.querySelectorAll("main img, aside img").length)`
		p.paste("#manifest", fmt.Sprintf("apiVersion: v1\nkind: %q\nmetadata: {name: x}\n", markup))
		p.click("#ask", "")
		p.sees("#panel", "This manifest cannot be read", markup)
		p.await("0", images)
		for _, c := range []struct{ before, value string }{
			{"#q=", "<img src>"},
			{"#open=node/test/", markup},
			{"#panel=place&manifest=", strings.Replace(job(1), sandbox.RackLabel, markup, 1)},
		} {
			p.load(c.before + url.QueryEscape(c.value))
			p.sees("#panel", "<img src")
			p.await("0", images)
		}
		p.load("#at=" + url.QueryEscape(markup))
		p.sees("#notice", "That moment cannot be shown", markup, "is not a time in RFC 3339")
		p.await("0", images)
	})

	p.run("gangs have colours, and those that wait are counted", func(t *testing.T, p tab) {
		p.load("#color=gang")
		p.draws(8, "tile")
		harness.Must(t, sb.CreatePods(ctx, append(gang("small", 2), gang("huge", 5)...)...))
		p.draws(2, "gang-0")
		p.sees("#legend", "A small")
		p.click("#glance a", "1 waiting gang")
		p.sees("#panel h2", "1 waiting gang")
		p.click("#panel a", "default/huge")
		p.sees("#panel", "waiting", "of 5 pods fit", "huge-4 no node yet", "HISTORY")
	})

	p.run("the slider goes back in time", func(_ *testing.T, p tab) {
		p.load("#at=" + healthy.UTC().Format(time.RFC3339Nano) + "&open=node/test/b1-r2-n3")
		p.sees("#panel", "b1-r2-n3 ready", "gpu-health satisfied")
		p.sees("#glance", "0 unavailable nodes", "0 waiting gangs")
		p.draws(0, "warn")
		p.click("#live", "Back to live")
		p.sees("#panel", "b1-r2-n3 tainted by rule gpu-health")
		p.draws(1, "warn")

		p.mustEval(`() => document.querySelector("#slider").focus()`)
		p.press(input.Home)
		p.sees("#live", "Back to live")
		p.await("true", `async () => String(Date.parse((await import("./static/feed.js")).feed.at) < Date.now())`)
		p.press(input.End)
		p.sees("#live", "Live")

		p.load("#at=2001-01-01T00:00:00Z")
		p.sees("#notice", "That moment cannot be shown", "earliest")
	})

	p.run("it is dark if the system or the reader says so", func(_ *testing.T, p tab) {
		const ground = `() => document.querySelector("canvas").getContext("2d").getImageData(1, 1, 1, 1).data[0] < 50 ? "dark" : "light"`
		p.load("")
		p.await("light", ground)
		p.prefer("dark")
		p.await("dark", ground)
		p.click("#theme", "")
		p.await("light", ground)
		p.load("")
		p.draws(1, "warn")
		p.await("light", ground)
	})

	t.Run("a stream is lines of JSON", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(ctx, harness.Patience)
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.site+"/isoline.v1.TopologyService/Watch", strings.NewReader(`{"kinds": ["KIND_NODE"]}`))
		harness.Must(t, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := http.DefaultClient.Do(request)
		harness.Must(t, err)
		defer response.Body.Close()
		s.cordon(t, "b1-r1-n1", true)
		line, err := bufio.NewReader(response.Body).ReadBytes('\n')
		harness.Must(t, err)
		var entry pb.WatchResponse
		harness.Must(t, protojson.Unmarshal(line, &entry))
		if len(entry.Changes) != 1 || entry.Changes[0].Key.Name != "b1-r1-n1" {
			t.Errorf("got %s", line)
		}
	})

	p.run("a history entry keeps its writes, and leads to just before", s.historyEntry)
	p.run("the time field follows Back", s.timeField)
	p.run("a slow call stops nothing in silence", s.slowCalls)
	p.run("an unavailable node has every cause", s.causes)
	p.run("gangs of one name each have a page", s.gangsOfOneName)
	p.run("what is opened or found stands out", s.highlights)
	p.run("a narrow window brings lists into view", s.narrowWindow)
	p.run("a draft and its answer are kept", s.drafts)
	p.run("a leftover template is named with its line", s.template)
	p.run("search finds label keys, HyperNodes and what is gone", s.search)
	p.run("pending and failed writes show", s.writes)
	p.run("stale clusters and an outage show", s.outage)
	p.run("a view of the past recovers from an outage", s.outageInThePast)
	p.run("search tells clusters apart", s.twoClusters)
}

// scene is what the steps of TestMap share. When the first of its methods runs, b1-r1-n1 is cordoned,
// b1-r2-n3 is tainted by the rule gpu-health, the gang small has two nodes, and the gang huge waits.
type scene struct {
	sb    *sandbox.Sandbox
	stack *harness.Stack
}

func (s scene) cordon(t *testing.T, node string, on bool) {
	t.Helper()
	_, err := s.sb.Client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, fmt.Appendf(nil, `{"spec": {"unschedulable": %t}}`, on), metav1.PatchOptions{})
	harness.Must(t, err)
}

func near(a, b proto.Point) bool {
	const slack = 8 // pixels
	d := a.Minus(b)
	return d.X*d.X+d.Y*d.Y < slack*slack
}
