package query

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func clusterGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("isoline_cluster_"+name, help, append([]string{"cluster"}, labels...), nil)
}

var (
	revisionGauge = clusterGauge("revision", "The revision that this replica has reached.")
	staleGauge    = clusterGauge("stale", "1 if Isoline's copy of the cluster may be out of date.")
	pausedGauge   = clusterGauge("paused", "1 if an operator has stopped writes.")
	agentGauge    = clusterGauge("agent_connected", "1 if an agent holds the role's lease.", "role")
	objectsGauge  = clusterGauge("objects", "Facts held.", "kind")
	pendingGauge  = clusterGauge("pending_writes", "Writes that are wanted and not yet observed.")
	failingGauge  = clusterGauge("failing_writes", "Writes that the API server refuses.")
	brakeGauge    = clusterGauge("brake_engaged", "1 if destructive writes wait for approval.", "feature")
	strandedGauge = clusterGauge("stranded_pods", "Pinned pods that the scheduler refuses.")
	partlyGauge   = clusterGauge("partly_bound_gangs", "Gangs that have bound pods and cannot be completed.")
	problemsGauge = clusterGauge("problems", "Problems that `isoline status` lists.", "feature", "reason")
)

// collector reads the views when scraped, so a forgotten cluster leaves no series behind.
type collector struct{ *Server }

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{revisionGauge, staleGauge, pausedGauge, agentGauge, objectsGauge, pendingGauge, failingGauge, brakeGauge, strandedGauge, partlyGauge, problemsGauge} {
		descs <- d
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	views, _ := c.all() // none while loading
	for _, v := range views {
		set := func(d *prometheus.Desc, value float64, labels ...string) {
			metrics <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, append([]string{v.Cluster}, labels...)...)
		}
		status := clusterStatus(v, time.Now())
		set(revisionGauge, float64(v.Revision))
		set(staleGauge, oneIf(status.Basis.Stale))
		set(pausedGauge, oneIf(status.Paused))
		set(agentGauge, oneIf(v.Watcher != nil), "watcher")
		set(agentGauge, oneIf(v.Writer != nil), "writer")
		set(pendingGauge, float64(status.PendingWrites))
		set(failingGauge, float64(status.FailingWriteCount))
		set(strandedGauge, float64(v.Gangs.Stranded()))
		set(partlyGauge, float64(v.Gangs.PartlyBound()))
		for _, k := range status.Kinds {
			set(objectsGauge, float64(k.Objects), fact.KindName(k.Kind))
		}
		for _, p := range v.Plans {
			set(brakeGauge, oneIf(p.Braked()), fact.FeatureName(p.Feature))
		}

		type sort struct {
			feature pb.Feature
			reason  string
		}
		problems := map[sort]int{}
		for problem := range v.Problems() {
			problems[sort{problem.Feature, problem.Reason}]++
		}
		for s, count := range problems {
			set(problemsGauge, float64(count), fact.FeatureName(s.feature), s.reason)
		}
	}
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
