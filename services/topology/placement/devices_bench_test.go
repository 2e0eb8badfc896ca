package placement_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/test/devicetest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// deviceFleet has each GPU twice, as a device and as a resource, and the same ones in use either way.
// Free counts them by node.
func deviceFleet(nodes int, more string) (w *world, free map[string]int) {
	w, free = newWorld(more), map[string]int{}
	add := func(kind pb.Kind, object runtime.Object) {
		w.facts = append(w.facts, kinds.ByID(kind).Normalize(object))
	}
	for _, class := range devicetest.Classes() {
		add(pb.Kind_KIND_DEVICE_CLASS, class)
	}
	add(pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, &resourcev1.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pair"}, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: devicetest.PairSpec()},
	})
	random := rand.New(rand.NewPCG(1, 1))
	for i := range nodes {
		node := fmt.Sprint("n", i)
		for _, slice := range devicetest.Slices(node) {
			add(pb.Kind_KIND_RESOURCE_SLICE, slice)
		}
		claims := devicetest.Claims(node, random)
		for _, claim := range claims {
			add(pb.Kind_KIND_RESOURCE_CLAIM, claim)
		}
		free[node] = devicetest.Pairs - len(claims)
		w.add(parseLine(fmt.Sprintf("node %s block=b%d rack=r%d", node, i/256, i/16)))
		w.add(parseLine(fmt.Sprintf("pod p%d node=%s gpu=%d", i, node, len(claims))))
	}
	return w, free
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// timeOnce returns how long do takes.
func timeOnce(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

// BenchmarkDevices reports the fastest times, which hold on a busy machine too, and the first,
// for which nothing about the devices has been worked out yet.
func BenchmarkDevices(b *testing.B) {
	var large strings.Builder
	for i := range 50 {
		fmt.Fprintf(&large, "node large%d\ndevices large%[1]d kind=fpga count=32\nresourceclaim large%[1]d on=large%[1]d has=fpga-%d\n", i, i%32)
	}
	w, free := deviceFleet(5000, strings.ReplaceAll(large.String(), "\ndevices", " gpu=0\ndevices")+`template many requests=fpga:32
role plugin pods=1024 gpu=1 cpu=1
role dra pods=1024 from=pair cpu=1
role many from=many`)
	snapshot := w.snapshots()

	b.Run("nodes=5000/place/pods=1024", func(b *testing.B) {
		place := func(role int) (took time.Duration) {
			var answer *placement.Placement
			took = timeOnce(func() {
				answer, _ = snapshot().Place(b.Context(), &workload.Gang{Roles: w.gang.Roles[role : role+1]}, placement.PlaceOptions{})
			})
			counts := map[string]int{}
			for _, pin := range answer.Pins {
				if counts[pin.Node]++; counts[pin.Node] > free[pin.Node] {
					b.Fatalf("node %s is overfilled", pin.Node)
				}
			}
			if len(answer.Pins) != 1024 || len(answer.Report.NotEvaluated) > 0 {
				b.Fatal(answer.Report)
			}
			return took
		}
		plugin, first := place(0), place(1)
		claims := first
		for b.Loop() {
			plugin, claims = min(plugin, place(0)), min(claims, place(1))
		}
		b.ReportMetric(milliseconds(first), "first-ms")
		b.ReportMetric(milliseconds(claims), "fastest-ms")
		b.ReportMetric(milliseconds(plugin), "plugin-ms")
		b.ReportMetric(claims.Seconds()/plugin.Seconds(), "x-plugin")
	})

	b.Run("nodes=5000/refuse", func(b *testing.B) {
		refuse := func() {
			_, report, err := snapshot().Fit(b.Context(), w.gang.Roles[2].Members[0].Pod, false)
			if err != nil || report.FitCount > 0 || report.Causes[1].Nodes != 50 || report.Causes[1].Cause.Type != pb.CauseType_CAUSE_TYPE_DEVICES_TAKEN {
				b.Fatal(report, err)
			}
		}
		first := timeOnce(refuse)
		fastest := first
		for b.Loop() {
			fastest = min(fastest, timeOnce(refuse))
		}
		b.ReportMetric(milliseconds(first), "first-ms")
		b.ReportMetric(milliseconds(fastest), "fastest-ms")
	})
}
