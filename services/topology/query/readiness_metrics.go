package query

import (
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/version"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/readiness"
	"github.com/isoline-project/isoline/services/topology/view"
)

// The names, labels and buckets here are node-readiness-controller's, with the label
// cluster added, so that its dashboards and alerts go on working.
const readinessPrefix = "node_readiness_"

func readinessGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(readinessPrefix+name, help, labels, nil)
}

var (
	readinessBuild  = readinessGauge("build_info", "Always 1.", "version")
	readinessRules  = readinessGauge("rules_total", "Readiness rules.", "cluster")
	readinessNodes  = readinessGauge("rule_nodes", "Matching nodes with and without the rule's taint.", "cluster", "rule", "state")
	readinessStates = readinessGauge("nodes_by_state", "Matching nodes that are ready, not ready or bootstrapping.", "cluster", "rule", "state")
	readinessSwept  = readinessGauge("rule_last_reconciliation_timestamp_seconds",
		"When the rule was last known to be evaluated on current facts.", "cluster", "rule")
)

// readinessMetrics reads its gauges from the views, and counts the rest from outcomes.
type readinessMetrics struct {
	views func() ([]*view.View, error)

	operations, failures, unmet, completions *prometheus.CounterVec
	evaluation, latency, bootstrap           *prometheus.HistogramVec
	vectors                                  []*prometheus.MetricVec

	mu sync.Mutex
	// counted is the rules that have series in the vectors.
	counted map[clusterRule]bool
}

type clusterRule struct{ cluster, rule string }

func newReadinessMetrics(views func() ([]*view.View, error)) *readinessMetrics {
	m := &readinessMetrics{views: views, counted: map[clusterRule]bool{}}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		v := prometheus.NewCounterVec(prometheus.CounterOpts{Name: readinessPrefix + name, Help: help},
			append([]string{"cluster", "rule"}, labels...))
		m.vectors = append(m.vectors, v.MetricVec)
		return v
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		v := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: readinessPrefix + name, Help: help, Buckets: buckets},
			append([]string{"cluster", "rule"}, labels...))
		m.vectors = append(m.vectors, v.MetricVec)
		return v
	}
	m.operations = counter("taint_operations_total", "Taints added and removed, apart from clean-up after a deleted rule.", "operation")
	m.failures = counter("failures_total", "Failed attempts to write a node.", "reason")
	m.unmet = counter("condition_failures_total", "Unmet conditions, in evaluations that led to a write.", "condition")
	m.completions = counter("bootstrap_completed_total", "Nodes marked as having completed the rule's bootstrap.")
	m.evaluation = histogram("evaluation_duration_seconds", "Time to check the rule on one node, sampled once per write.", prometheus.DefBuckets)
	m.latency = histogram("reconciliation_latency_seconds", "Time from a condition's transition to the change of the taint.",
		[]float64{.01, .05, .1, .5, 1, 2, 5, 10, 30, 60, 120, 300}, "operation")
	m.bootstrap = histogram("bootstrap_duration_seconds", "Time from a node's creation to the transition that released it.",
		[]float64{1, 5, 10, 30, 60, 120, 300, 600, 1200})
	return m
}

func (m *readinessMetrics) Describe(descs chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{readinessBuild, readinessRules, readinessNodes, readinessStates, readinessSwept} {
		descs <- d
	}
	for _, v := range m.vectors {
		v.Describe(descs)
	}
}

func (m *readinessMetrics) Collect(metrics chan<- prometheus.Metric) {
	set := func(d *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	set(readinessBuild, 1, version.String())
	views, _ := m.views() // none while loading
	for _, v := range views {
		swept := time.Now()
		if v.Staleness(swept, readiness.Kinds...) != "" {
			swept = v.Time
		}
		rules := readiness.NewReport(v.State).Rules()
		set(readinessRules, float64(len(rules)), v.Cluster)
		for _, r := range rules {
			set(readinessSwept, float64(swept.Unix()), v.Cluster, r.Name)
			if r.Spec == nil || r.Spec.DryRun || r.Deleting {
				continue
			}
			held, released, once := float64(r.HeldNodes), float64(r.MatchingNodes-r.HeldNodes), oneIf(r.Spec.BootstrapOnly)
			set(readinessNodes, held, v.Cluster, r.Name, "held")
			set(readinessNodes, released, v.Cluster, r.Name, "released")
			set(readinessStates, released, v.Cluster, r.Name, "ready")
			set(readinessStates, held*(1-once), v.Cluster, r.Name, "not_ready")
			set(readinessStates, held*once, v.Cluster, r.Name, "bootstrapping")
		}
	}
	m.forgetDeletedRules()
	for _, v := range m.vectors {
		v.Collect(metrics)
	}
}

func (m *readinessMetrics) forgetDeletedRules() {
	m.mu.Lock()
	defer m.mu.Unlock()
	views, err := m.views()
	if err != nil {
		return
	}
	for id := range m.counted {
		if id.in(views) == nil {
			delete(m.counted, id)
			for _, v := range m.vectors {
				v.DeletePartialMatch(prometheus.Labels{"cluster": id.cluster, "rule": id.rule})
			}
		}
	}
}

// in returns the rule's fact, or nil.
func (id clusterRule) in(views []*view.View) *pb.Fact {
	i := slices.IndexFunc(views, func(v *view.View) bool { return v.Cluster == id.cluster })
	if i < 0 {
		return nil
	}
	return views[i].Get(fact.Key{Kind: pb.Kind_KIND_NODE_READINESS_RULE, Name: id.rule})
}

func (m *readinessMetrics) observe(cluster string, intent *pb.Intent, outcome *pb.Outcome) {
	actions := intent.GetReadiness().GetNode().GetActions()
	if len(actions) == 0 || outcome.Result == pb.OutcomeResult_OUTCOME_RESULT_SUPERSEDED {
		return
	}
	byRule := map[string][]pb.ReadinessActionType{}
	for _, action := range actions {
		if action.Type != pb.ReadinessActionType_READINESS_ACTION_TYPE_CLEAN_UP {
			byRule[action.Rule] = append(byRule[action.Rule], action.Type)
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	views, _ := m.views() // none while loading
	for name, done := range byRule {
		id := clusterRule{cluster, name}
		if rule := id.in(views); rule != nil {
			m.counted[id] = true
			m.count(id, rule, intent.Observed, done, outcome.Result == pb.OutcomeResult_OUTCOME_RESULT_FAILED)
		}
	}
}

// count takes note of what one write to a node did, or failed to do, for one rule.
func (m *readinessMetrics) count(id clusterRule, rule, node *pb.Fact, actions []pb.ReadinessActionType, failed bool) {
	start := time.Now()
	conditions := readiness.Conditions(rule.GetNodeReadinessRule().GetSpec(), node)
	m.evaluation.WithLabelValues(id.cluster, id.rule).Observe(time.Since(start).Seconds())

	var transition int64 // the newest; 0 if none is known
	for _, c := range conditions {
		if !c.Current.GetSilent() {
			transition = max(transition, c.Current.GetTransitionTime().GetSeconds())
		}
		if !c.Met {
			m.unmet.WithLabelValues(id.cluster, id.rule, c.Condition.Type).Inc()
		}
	}

	operation, failure := "", ""
	if slices.Contains(actions, pb.ReadinessActionType_READINESS_ACTION_TYPE_ADD_TAINT) {
		operation, failure = "add", "AddTaintError"
	} else if slices.Contains(actions, pb.ReadinessActionType_READINESS_ACTION_TYPE_REMOVE_TAINT) {
		operation, failure = "remove", "RemoveTaintError"
	}
	if failed {
		m.failures.WithLabelValues(id.cluster, id.rule, "EvaluationError").Inc()
		if failure != "" {
			m.failures.WithLabelValues(id.cluster, id.rule, failure).Inc()
		}
		return
	}

	if operation != "" {
		m.operations.WithLabelValues(id.cluster, id.rule, operation).Inc()
		if transition > 0 {
			m.latency.WithLabelValues(id.cluster, id.rule, operation+"_taint").Observe(max(time.Since(time.Unix(transition, 0)).Seconds(), 0))
		}
	}
	if slices.Contains(actions, pb.ReadinessActionType_READINESS_ACTION_TYPE_COMPLETE_BOOTSTRAP) {
		m.completions.WithLabelValues(id.cluster, id.rule).Inc()
		if born := node.CreateTime.GetSeconds(); operation == "remove" && born >= rule.CreateTime.GetSeconds() && transition >= born {
			m.bootstrap.WithLabelValues(id.cluster, id.rule).Observe(float64(transition - born))
		}
	}
}
