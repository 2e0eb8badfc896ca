package readiness_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/nrr"
)

// testSchema holds for the project's CRD and for the upstream one, which is what
// makes them interchangeable.
func testSchema(c cluster) {
	key := func(key string) func(*nrr.Spec) { return func(s *nrr.Spec) { s.Taint.Key = key } }
	conditions := func(n int) func(*nrr.Spec) {
		return func(s *nrr.Spec) {
			s.Conditions = []nrr.Condition{}
			for i := range n {
				s.Conditions = append(s.Conditions, nrr.Condition{Type: fmt.Sprint("c", i), RequiredStatus: "True"})
			}
		}
	}
	check := func(name string, valid bool, err error) {
		if valid && err != nil || !valid && !apierrors.IsInvalid(err) {
			c.t.Errorf("%s: valid is %t, and the error is %v", name, valid, err)
		}
	}
	for name, test := range map[string]struct {
		valid  bool
		change func(*nrr.Spec)
	}{
		"the longest key":    {true, key("readiness.k8s.io/" + strings.Repeat("a", 63))},
		"a one-letter key":   {true, key("readiness.k8s.io/a")},
		"punctuation":        {true, key("readiness.k8s.io/A-b_c.9")},
		"32 conditions":      {true, conditions(32)},
		"an empty selector":  {true, func(s *nrr.Spec) { s.NodeSelector = &metav1.LabelSelector{} }},
		"a value with space": {true, func(s *nrr.Spec) { s.Taint.Value = "not ready" }},
		"too long a key":     {false, key("readiness.k8s.io/" + strings.Repeat("a", 64))},
		"another prefix":     {false, key("readinessXk8s.io/a")},
		"two slashes":        {false, key("readiness.k8s.io/a/b")},
		"no name":            {false, key("readiness.k8s.io/")},
		"a trailing dash":    {false, key("readiness.k8s.io/a-")},
		"no conditions":      {false, conditions(0)},
		"33 conditions":      {false, conditions(33)},
		"a condition twice":  {false, func(s *nrr.Spec) { s.Conditions = append(s.Conditions, s.Conditions...) }},
		"another status":     {false, func(s *nrr.Spec) { s.Conditions[0].DefaultStatus = "true" }},
		"another effect":     {false, func(s *nrr.Spec) { s.Taint.Effect = "NoAdmit" }},
		"too long a value":   {false, func(s *nrr.Spec) { s.Taint.Value = strings.Repeat("a", 64) }},
		"another mode":       {false, func(s *nrr.Spec) { s.EnforcementMode = "once" }},
		"no selector":        {false, func(s *nrr.Spec) { s.NodeSelector = nil }},
	} {
		_, err := c.tryCreate(aRule("schema", "schema", test.change), metav1.DryRunAll)
		check(name, test.valid, err)
	}

	c.create(aRule("schema", "schema"))
	for _, test := range []struct {
		valid bool
		spec  string
	}{
		{true, `{"dryRun":true}`},
		{false, `{"conditionPolicy":"anyOf"}`},
		{true, `{"conditionPolicy":"allOf"}`},
		{true, `{"taint":{"value":"a","timeAdded":"2026-01-01T00:00:00Z"}}`},
		{true, `{"taint":{"timeAdded":null}}`},
		{false, `{"taint":{"value":"b"}}`},
		{false, `{"taint":{"value":null}}`},
		{false, `{"taint":{"key":"readiness.k8s.io/b"}}`},
		{false, `{"taint":{"effect":"NoExecute"}}`},
		{false, `{"enforcementMode":"bootstrap-only"}`},
		{false, `{"nodeSelector":{"matchLabels":{"pool":"b"}}}`},
		{false, `{"conditions":[{"type":"Driver","requiredStatus":"False"}]}`},
	} {
		_, err := c.rules().Patch(c.t.Context(), "schema", types.MergePatchType, []byte(`{"spec":`+test.spec+`}`), metav1.PatchOptions{})
		check(test.spec, test.valid, err)
	}

	const (
		node    = `"nodeName":"a","lastEvaluationTime":"2026-01-01T00:00:00Z"`
		results = `"conditionResults":[{"type":"Driver","currentStatus":"Unknown","requiredStatus":"True","defaultStatus":"Unknown"}]`
	)
	for status, valid := range map[string]bool{
		`{"observedGeneration":1,"appliedNodes":["a"]}`:                               true,
		`{"nodeEvaluations":[{` + node + `,` + results + `,"taintStatus":"Absent"}]}`: true,
		`{"failedNodes":[{` + node + `,"reason":"EvaluationError","message":"no"}]}`:  true,
		`{"dryRunResults":{"affectedNodes":0,"summary":"No changes needed"}}`:         true,
		`{}`:                                   false,
		`{"observedGeneration":0}`:             false,
		`{"appliedNodes":["a","a"]}`:           false,
		`{"nodeEvaluations":[{` + node + `}]}`: false,
		`{"nodeEvaluations":[{` + node + `,` + results + `,"taintStatus":""}]}`: false,
		`{"failedNodes":[{` + node + `,"message":""}]}`:                         false,
		`{"dryRunResults":{"affectedNodes":0}}`:                                 false,
	} {
		_, err := c.rules().Patch(c.t.Context(), "schema", types.MergePatchType, []byte(`{"status":`+status+`}`),
			metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, "status")
		check(status, valid, err)
	}
	c.deleteRule("schema")
}

// testPolicy leaves the admission policy in force.
func testPolicy(c cluster) {
	manifests, err := os.ReadFile("../../deploy/policies/nodereadinessrules.yaml")
	harness.Must(c.t, err)
	harness.Must(c.t, c.Apply(c.t.Context(), string(manifests)))

	expression := func(key, operator string, values ...string) func(*nrr.Spec) {
		return func(s *nrr.Spec) {
			s.NodeSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: key, Operator: metav1.LabelSelectorOperator(operator), Values: values},
			}}
		}
	}
	for _, test := range []struct {
		refusal string
		change  func(*nrr.Spec)
	}{
		{"would match every node", func(s *nrr.Spec) { s.NodeSelector = &metav1.LabelSelector{} }},
		{"invalid label key or value", func(s *nrr.Spec) { s.NodeSelector.MatchLabels["pool"] = "a b" }},
		{"invalid label key or value", expression("a b", "Exists")},
		{"takes In or NotIn", expression("pool", "In")},
		{"takes In or NotIn", expression("pool", "Like", "a")},
		{"spec.taint.value", func(s *nrr.Spec) { s.Taint.Value = "not ready" }},
		{"defaultStatus", func(s *nrr.Spec) { bootstrapOnly(s); s.Conditions[0].DefaultStatus = "True" }},
		{"anyOf", func(s *nrr.Spec) { bootstrapOnly(s); s.ConditionPolicy = nrr.AnyOf }},
	} {
		awaitText(c.t, func() string {
			_, err := c.tryCreate(aRule("policy", "policy", test.change), metav1.DryRunAll)
			return fmt.Sprint(err)
		}, test.refusal)
	}
	for _, change := range []func(*nrr.Spec){bootstrapOnly, expression("pool", "NotIn", "a"), expression("example.com/gpu", "Exists")} {
		_, err := c.tryCreate(aRule("policy", "policy", change), metav1.DryRunAll)
		harness.Must(c.t, err)
	}

	awaitText(c.t, func() string {
		body, err := json.Marshal(aRule("policy", "policy", func(s *nrr.Spec) { s.Taint.Effect = corev1.TaintEffectNoExecute }))
		harness.Must(c.t, err)
		reply := c.Client.Discovery().RESTClient().Post().AbsPath("apis", sandbox.ReadinessRules.GroupVersion().String(), sandbox.ReadinessRules.Resource).
			Param("dryRun", metav1.DryRunAll).SetHeader("Content-Type", "application/json").Body(body).Do(c.t.Context())
		harness.Must(c.t, reply.Error())
		return fmt.Sprint(reply.Warnings())
	}, "evicts the running pods")
}

func TestAdmission(t *testing.T) {
	sb := newSandbox(t)
	t.Run("schema", func(t *testing.T) { testSchema(cluster{sb, t}) })
	if os.Getenv("ISOLINE_UPSTREAM_CRDS") != "" {
		// That was the upstream CRD. The one that Isoline ships must pass as well.
		harness.Must(t, sb.RemoveCRDs(t.Context(), "nodereadinessrules"))
		t.Setenv("ISOLINE_UPSTREAM_CRDS", "")
		harness.Must(t, sb.InstallCRDs(t.Context(), "nodereadinessrules"))
		t.Run("shipped schema", func(t *testing.T) { testSchema(cluster{sb, t}) })
	}
	t.Run("policy", func(t *testing.T) { testPolicy(cluster{sb, t}) })
}
