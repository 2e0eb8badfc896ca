package web

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

func (s scene) causes(t *testing.T, p tab) {
	node := sandbox.Node("broken", "block-1", "rack-1-2")
	node.Spec.Unschedulable = true
	node.Spec.Taints = []corev1.Taint{{Key: "readiness.k8s.io/by-hand", Effect: corev1.TaintEffectNoSchedule}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse}, {Type: "GPUHealthy", Status: corev1.ConditionFalse}}
	harness.Must(t, s.sb.CreateNodes(t.Context(), node))

	p.load("")
	p.click("#glance a", "3 unavailable nodes")
	p.sees("#panel",
		"b1-r1-n1 0 of 8 GPUs free, cordoned",
		"broken 8 of 8 GPUs free, not ready, tainted readiness.k8s.io/by-hand (no rule), tainted by rule gpu-health, cordoned")
	p.click("#panel a.row", "broken")
	p.sees("#panel .heading", "not ready", "tainted by rule gpu-health", "cordoned")
	p.click(".crumbs a", "rack-1-2")
	p.sees("#panel", "Not counted: 8 GPUs on nodes that take no new pods")
	p.back()
	harness.Must(t, s.sb.Client.CoreV1().Nodes().Delete(t.Context(), node.Name, metav1.DeleteOptions{}))
	p.sees("#panel", "no such node")
}

func (s scene) gangsOfOneName(t *testing.T, p tab) {
	for apiVersion, kind := range map[string]string{"batch/v1": "Job", "apps/v1": "StatefulSet"} {
		pod := sandbox.Pod("of-"+strings.ToLower(kind), "", 9) // it fits nowhere
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "twin", UID: types.UID(kind), Controller: new(true)}}
		pod.Annotations = map[string]string{"isoline.dev/gang-size": "1"}
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "isoline.dev/placement"}}
		harness.Must(t, s.sb.CreatePods(t.Context(), pod))
	}
	for _, kind := range []string{"Job", "StatefulSet"} {
		p.load("#open=gang/test/default/twin") // a link without a kind
		p.sees("#panel", "Several gangs have this name")
		p.click("#panel a.row", kind+" of 1 pod")
		p.load(p.link())
		p.sees("#panel", kind+" · 1 pod", "PODS of-"+strings.ToLower(kind)+" no node yet HISTORY")
		p.sees(".history", "pod/default/of-"+strings.ToLower(kind))
		p.await("1", `() => String(new Set(document.querySelector(".history").innerText.match(/pod\/default\/\S+/g)).size)`)
	}
	for _, subject := range []string{"gang/job/twin", "gang/job/default/twin"} {
		if printed := s.stack.Query("history", subject); !strings.Contains(printed.Stdout, "of-job") || strings.Contains(printed.Stdout, "of-statefulset") {
			t.Errorf("isoline history %s gave %+v", subject, printed)
		}
	}
	p.load("#open=gang/test/default/huge")
	p.sees("#panel", "Gang · 5 pods")
}

func (s scene) highlights(_ *testing.T, p tab) {
	p.load("")
	p.click("#panel a.row", "default/small")
	p.draws(2, "accent")
	p.draws(0, "free") // the others fade

	p.paste("#search", "b1-r2-n4")
	p.rings(1)
	p.paste("#search", "rack-1-1")
	p.rings(3) // the fourth is cordoned, and stands out as that
	p.draws(1, "off")
}

func (s scene) narrowWindow(t *testing.T, p tab) {
	t.Cleanup(func() { p.resize(wide, tall) })
	for _, size := range [][2]int{{780, 600}, {390, 700}} {
		p.resize(size[0], size[1])
		p.load("")
		p.click("#glance a", "2 unavailable nodes")
		p.onScreen("#panel a.row")
		p.paste("#search", "r2-n3")
		p.sees("#panel", "1 result")
		p.onScreen("#panel a.row")
		p.onScreen("#search")
		p.click("#panel a.row", "b1-r2-n3")
		p.sees("#panel h2", "b1-r2-n3")
		p.onScreen("#panel h2")
		p.await("0", `() => String(document.documentElement.scrollWidth - document.documentElement.clientWidth)`)
	}
}

func (s scene) drafts(_ *testing.T, p tab) {
	tooLongForALink := job(1) + strings.Repeat("#", 16<<10) + "\n"
	for _, manifest := range []string{job(1), tooLongForALink} {
		p.load("#panel=place")
		p.paste("#manifest", manifest)
		p.click("#ask", "")
		p.sees("#panel", "It fits", "train-0")

		resume := p.stall("Place") // the answer is kept, not asked for again
		p.click("#modes a", "Workloads")
		p.sees("#legend", "No workload")
		p.sees("#panel", "It fits", "train-0")
		p.click("#panel a.row", "train-0")
		p.sees("#panel", "READINESS RULES")
		p.await("false", `() => String(location.hash.includes("manifest"))`)
		p.click("#tabs a", "Place a workload")
		p.sees("#panel", "It fits", "train-0")
		p.holds("#manifest", manifest)
		resume()

		p.paste("#manifest", manifest+"# edited")
		p.click("#example", "")
		p.sees("#panel", "of 8 pods fit")
		p.click("#example", "")
		p.click("#restore", "")
		p.sees("#panel", "It fits", "train-0")
		p.holds("#manifest", manifest+"# edited")
	}
}

func (s scene) template(_ *testing.T, p tab) {
	p.load("#panel=place")
	p.paste("#manifest", strings.Replace(job(1), "parallelism: 1", "parallelism: {{ .Values.n }}", 1))
	p.click("#ask", "")
	p.sees("#panel", "This manifest cannot be read", `line 5: "{{ .Values.n }}" is part of a template`)
}

func (s scene) writes(t *testing.T, p tab) {
	p.load("")
	p.sees("#glance", "0 pending writes", "0 failed writes")
	_, err := s.sb.Grant(t.Context(), harness.WriterUser, sandbox.Rule(sandbox.Read, "*"))
	harness.Must(t, err)
	harness.Must(t, s.sb.CreateNodes(t.Context(), sandbox.Node("new", "block-1", "rack-1-3")))
	harness.Must(t, s.sb.SetCondition(t.Context(), "b1-r2-n4", "GPUHealthy", corev1.ConditionFalse))

	p.click("#glance a.warn", "pending write")
	p.sees("#panel", "hypernode/", "node/b1-r2-n4", "waits for a retry")
	p.click("#glance a.bad", "failed write")
	p.sees("#panel", "hypernode/", "forbidden")
	p.click("#panel a.row", "node/b1-r2-n4")
	p.sees("#panel", "FAILED WRITES node/b1-r2-n4", "forbidden", "pending write: ")
	p.sees(".history", "failed")
	p.back()
	p.click("#panel a.row", "rack-1-3")
	p.sees("#panel", "FAILED WRITES hypernode/", "new 8 of 8 GPUs free")
}
