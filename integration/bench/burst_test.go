package bench

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
)

// A burst is about as long as one of the API server's garbage collections, so one says little.
const burstRounds = 5

// bursts changes many nodes at once, several times from rest, and returns the mean time
// from the first request until the last effect. A subject that lags gets one round.
func (a *arena) bursts(b *testing.B, who subject, seen *sightings, change func(node string) error) time.Duration {
	b.Helper()
	rounds := burstRounds
	if who.mayLag {
		rounds = 1
	}
	took, cpu := samples{}, harness.CPU{}
	for range rounds {
		if who.atRest != nil {
			await(b, who.atRest)
		}
		used := harness.MeterCPU(b)
		nodes, start := a.freshNodes(a.burst), time.Now()
		var group errgroup.Group
		group.SetLimit(32)
		for _, node := range nodes {
			group.Go(func() error { return change(node) })
		}
		harness.Must(b, group.Wait())
		took = append(took, slices.MaxFunc(seen.waitAll(b, who, nodes), time.Time.Compare).Sub(start))
		for program, seconds := range used() {
			cpu[program] += seconds / float64(rounds)
		}
	}
	cpu.Report(b)
	b.ReportMetric(took.mean().Seconds(), "s")
	b.ReportMetric(slices.Max(took).Seconds(), "slowest-s")
	if a.bare > 0 {
		b.ReportMetric(ratio(took.mean(), a.bare), "x-bare")
	}
	if a.ideal > 0 {
		b.ReportMetric(a.ideal.Seconds(), "ideal-s")
		b.ReportMetric(ratio(took.mean(), a.ideal), "x-ideal")
	}
	return took.mean()
}

// bareBurst sets a condition that nothing reacts to.
func (a *arena) bareBurst(b *testing.B) {
	const condition = "Touched"
	seen := a.sightNodes(b, func(n *corev1.Node) bool {
		return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == condition })
	})
	a.bare = a.bursts(b, subject{}, seen, func(node string) error {
		return a.SetCondition(b.Context(), node, condition, corev1.ConditionFalse)
	})
}

// idealBurst is a controller that costs nothing: whoever sets the condition sends the taint too.
func (a *arena) idealBurst(b *testing.B) {
	const taint = "example.com/ideal"
	patch := []byte(`{"spec":{"taints":[{"key":"` + taint + `","effect":"PreferNoSchedule"}]}}`)
	a.ideal = a.bursts(b, subject{}, a.sightTaint(b, taint), func(node string) error {
		err := a.SetCondition(b.Context(), node, "Ideal", corev1.ConditionFalse)
		if err == nil {
			_, err = a.Client.CoreV1().Nodes().Patch(b.Context(), node, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	})
}
