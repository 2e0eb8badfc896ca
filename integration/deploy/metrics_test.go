package deploy

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

type prometheusRule struct {
	Spec struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations map[string]string
			}
		}
	}
}

var (
	metricName = regexp.MustCompile(`(\w+)\{|label_values\((\w+),`)
	// Labels in a matcher, a grouping, an alert's text or a legend.
	labelNames = regexp.MustCompile(`(\w+)=~?"|by \(([^)]*)\)|\$labels\.(\w+)|\{\{(\w+)\}\}`)
	// Prometheus adds these.
	targetLabels = []string{"namespace", "job", "pod", "le"}
)

// queries returns each query of the alerts and the dashboard, followed by the texts that use its labels.
func (r *release) queries() (all []string) {
	manifests := render(r.t, "--values="+examples+"production.yaml")
	var alerts []string
	for _, rule := range objectsOf[prometheusRule](r.t, "PrometheusRule", manifests)[0].Spec.Groups[0].Rules {
		alerts = append(alerts, rule.Alert)
		all = append(all, rule.Expr+" "+rule.Annotations["summary"])
	}
	for _, want := range []string{"IsolineClusterStale", "IsolineWritesFailing", "IsolineBrakeEngaged", "IsolinePodsStranded"} {
		if !slices.Contains(alerts, want) {
			r.t.Errorf("%v lacks %s", alerts, want)
		}
	}

	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	harness.Must(r.t, json.Unmarshal([]byte(objectsOf[corev1.ConfigMap](r.t, "ConfigMap", manifests)[0].Data["isoline.json"]), &dashboard))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			all = append(all, variable.Query)
		}
	}
	for _, panel := range dashboard.Panels {
		all = append(all, panel.Targets[0].Expr+" "+panel.Targets[0].LegendFormat)
	}
	return all
}

func (r *release) checkMetrics() {
	// A series of writes appears with the new writer's first.
	r.patchNode("b1-r1-n2", `{"metadata": {"labels": {"`+sandbox.RackLabel+`": "rack-9"}}}`)
	queries := r.queries()
	harness.Eventually(r.t, func() error {
		served := harness.Metrics{"up": {Metric: []*dto.Metric{{}}}}
		for _, component := range []string{"writer", "watcher", "topology"} {
			for name, family := range r.pods[component].Metrics() {
				if served[name] = family; family.GetType() == dto.MetricType_HISTOGRAM {
					served[name+"_bucket"] = family
				}
			}
		}
		for _, query := range queries {
			if err := answerable(query, served); err != nil {
				return fmt.Errorf("%s: %w", query, err)
			}
		}
		return nil
	})
}

// answerable checks a query of one metric.
func answerable(query string, served harness.Metrics) error {
	names := metricName.FindAllStringSubmatch(query, -1)
	if len(names) != 1 {
		return fmt.Errorf("it selects %d metrics", len(names))
	}
	series := served[names[0][1]+names[0][2]].GetMetric()
	if len(series) == 0 {
		return fmt.Errorf("no process serves %s", names[0][1]+names[0][2])
	}
	labels := slices.Clone(targetLabels)
	for _, pair := range series[0].GetLabel() {
		labels = append(labels, pair.GetName())
	}
	for _, match := range labelNames.FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(strings.Join(match[1:], ""), ", ") {
			if !slices.Contains(labels, label) {
				return fmt.Errorf("the metric has no label %s", label)
			}
		}
	}
	return nil
}
