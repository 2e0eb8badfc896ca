package query

import (
	"cmp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/audit"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/view"
)

const (
	// maxDomainSeries is how many domains of a cluster get series of their own, and maxLevelSeries how many levels.
	maxDomainSeries = 100
	maxLevelSeries  = 4
	// restFactor is how many times as long as they took to work out a cluster's figures are kept.
	restFactor = 100
)

func domainGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("isoline_domain_"+name, help, append([]string{"cluster", "level", "domain"}, labels...), nil)
}

var (
	gpusGauge           = clusterGauge("gpus", "GPUs on all nodes.")
	freeGauge           = clusterGauge("free_gpus", "GPUs that no bound pod requests and that have no device taint, usable or not.")
	unusableGauge       = clusterGauge("unusable_gpus", "Free GPUs that a new pod cannot have.", "cause")
	fittingGauge        = clusterGauge("gangs_that_fit", "Gangs of a size that fit at once, each within one domain of the level if there is one.", "pods", "gpus_per_pod", "level")
	waitingGauge        = clusterGauge("waiting_gangs", "Gangs that have pods at Isoline's gate and no capacity.", "reason")
	waitGauge           = clusterGauge("queue_wait_seconds", "How long the gangs now in the queue have been there.", "statistic")
	domainFreeGauge     = domainGauge("free_gpus", "GPUs that no bound pod requests and that have no device taint, usable or not.")
	domainUnusableGauge = domainGauge("unusable_gpus", "Free GPUs that a new pod cannot have.", "cause")
)

// capacityMetrics reports fragmentation and the queue. It reads the views when scraped, so it never holds up
// a result, and keeps each cluster's figures for long enough that scrapes take at most 1% of a core for it.
type capacityMetrics struct {
	all func() ([]*view.View, error)

	mu       sync.Mutex
	clusters map[string]clusterFigures
}

type clusterFigures struct {
	metrics []prometheus.Metric
	until   time.Time
}

func (*capacityMetrics) Describe(descs chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{gpusGauge, freeGauge, unusableGauge, fittingGauge, waitingGauge, waitGauge, domainFreeGauge, domainUnusableGauge} {
		descs <- d
	}
}

func (c *capacityMetrics) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	views, _ := c.all() // none while loading
	clusters := make(map[string]clusterFigures, len(views))
	for _, v := range views {
		figures, now := c.clusters[v.Cluster], time.Now()
		if !now.Before(figures.until) {
			figures.metrics = figuresOf(v, now)
			figures.until = now.Add(min(restFactor*time.Since(now), time.Minute))
		}
		clusters[v.Cluster] = figures
		for _, m := range figures.metrics {
			metrics <- m
		}
	}
	c.clusters = clusters
}

type setGauge func(d *prometheus.Desc, value float64, labels ...string)

func figuresOf(v *view.View, now time.Time) (metrics []prometheus.Metric) {
	var set setGauge = func(d *prometheus.Desc, value float64, labels ...string) {
		metrics = append(metrics, prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, append([]string{v.Cluster}, labels...)...))
	}
	set.fragmentation(audit.Fragmentation(auditSnapshot(v, now)))
	set.queue(v, now)
	return metrics
}

func (set setGauge) fragmentation(f *pb.Fragmentation) {
	set(gpusGauge, float64(f.Total.Gpus))
	set(freeGauge, float64(f.Total.Free))
	unusable := func(d *prometheus.Desc, gpus *pb.FreeGPUs, labels ...string) {
		for _, cause := range audit.Causes() {
			var count uint32
			if i := slices.IndexFunc(gpus.Unusable, func(u *pb.UnusableGPUs) bool { return u.Cause == cause }); i >= 0 {
				count = gpus.Unusable[i].Gpus
			}
			set(d, float64(count), append(labels, cause)...)
		}
	}
	unusable(unusableGauge, f.Total)
	for _, size := range f.Sizes {
		pods, gpus := strconv.Itoa(int(size.Pods)), strconv.Itoa(int(size.GpusPerPod))
		set(fittingGauge, float64(size.Gangs), pods, gpus, "")
		for _, l := range size.Levels[:min(len(size.Levels), maxLevelSeries)] {
			set(fittingGauge, float64(l.Gangs), pods, gpus, l.Level)
		}
	}
	for _, d := range widest(f.Domains) {
		set(domainFreeGauge, float64(d.Gpus.Free), d.Domain.Level, d.Domain.Path)
		unusable(domainUnusableGauge, d.Gpus, d.Domain.Level, d.Domain.Path)
	}
}

// widest returns the roots, and then whole generations of their descendants while those stay within the limit.
func widest(all []*pb.DomainGPUs) (picked []*pb.DomainGPUs) {
	depths, generations := map[string]int{"": -1}, [][]*pb.DomainGPUs{}
	for _, d := range all {
		depth := depths[d.Parent] + 1
		if depths[d.Domain.Name] = depth; depth == len(generations) {
			generations = append(generations, nil)
		}
		generations[depth] = append(generations[depth], d)
	}
	for _, generation := range generations {
		if len(picked) > 0 && len(picked)+len(generation) > maxDomainSeries {
			break
		}
		picked = append(picked, generation[:min(len(generation), maxDomainSeries)]...)
	}
	return picked
}

// The reasons for which a gang waits.
const (
	waitsInvalid    = "Invalid"
	waitsIncomplete = "Incomplete"
	waitsTooLarge   = "TooLarge"
	waitsBehind     = "Reserved"
	waitsCapacity   = "Capacity"
)

func (set setGauge) queue(v *view.View, now time.Time) {
	counts := map[string]int{waitsInvalid: 0, waitsIncomplete: 0, waitsTooLarge: 0, waitsBehind: 0, waitsCapacity: 0}
	var waits []time.Duration
	for key, g := range v.Gangs.List(v.State, v.Tree, gangs.Filter{}) {
		if reason := waitReason(g); reason != "" {
			counts[reason]++
		}
		if g.State == pb.GangState_GANG_STATE_WAITING {
			ungated := v.Get(fact.Key{Kind: pb.Kind_KIND_QUEUE_TIME, Namespace: key.Namespace, Name: key.Name}).GetQueueTime().GetTime()
			waits = append(waits, max(now.Sub(cmp.Or(ungated, g.CreateTime).AsTime()), 0))
		}
	}
	for reason, count := range counts {
		set(waitingGauge, float64(count), reason)
	}
	if slices.Sort(waits); len(waits) == 0 {
		waits = []time.Duration{0}
	}
	set(waitGauge, waits[len(waits)/2].Seconds(), "median")
	set(waitGauge, waits[len(waits)-1].Seconds(), "max")
}

// waitReason returns "" for a gang that does not wait.
func waitReason(g *pb.Gang) string {
	reserved := func(s *pb.Shortfall) bool {
		return slices.ContainsFunc(s.Causes, func(c *pb.CauseCount) bool { return c.Cause.GetType() == pb.CauseType_CAUSE_TYPE_RESERVED })
	}
	switch {
	case g.State == pb.GangState_GANG_STATE_INVALID:
		return waitsInvalid
	case g.State == pb.GangState_GANG_STATE_INCOMPLETE:
		return waitsIncomplete
	case g.State != pb.GangState_GANG_STATE_WAITING:
		return ""
	case len(g.Shortfalls) > 0 && g.Shortfalls[0].TooSmall:
		return waitsTooLarge
	case slices.ContainsFunc(g.Shortfalls, reserved):
		return waitsBehind
	}
	return waitsCapacity
}
