package filters

import (
	"slices"
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

var (
	reasonTaint = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_TAINT, Text: "taint %s is not tolerated"}
	// reasonConditionTaint is for the taints that Kubernetes sets while a node is unhealthy.
	reasonConditionTaint = &framework.Reason{Type: reasonTaint.Type, Text: reasonTaint.Text, Temporary: true}
	reasonReadinessTaint = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_READINESS, Text: "not ready: taint %s", Detail: readinessRules, Temporary: true}
)

// taintToleration keeps pods off nodes with a NoSchedule or NoExecute taint that they do not tolerate.
type taintToleration struct{ nodeLocal }

func (taintToleration) SpecOnly() {}

func (taintToleration) PreFilter(*framework.CycleState) framework.Rule {
	return perSpec(sameTolerations, func(spec *pb.PodSpec) []framework.Constraint {
		return []framework.Constraint{tolerationsOf(spec)}
	})
}

func sameTolerations(a, b *pb.PodSpec) bool {
	return slices.EqualFunc(a.GetTolerations(), b.GetTolerations(), func(x, y *pb.Toleration) bool {
		return x.Key == y.Key && x.Operator == y.Operator && x.Value == y.Value && x.Effect == y.Effect
	})
}

type tolerations struct {
	static
	list []corev1.Toleration
}

func tolerationsOf(spec *pb.PodSpec) *tolerations {
	t := &tolerations{}
	for _, each := range spec.GetTolerations() {
		t.list = append(t.list, corev1.Toleration{
			Key: each.Key, Operator: corev1.TolerationOperator(each.Operator), Value: each.Value, Effect: corev1.TaintEffect(each.Effect),
		})
	}
	return t
}

func (t *tolerations) Signature() framework.Signature {
	var parts []string
	for _, each := range t.list {
		parts = append(parts, each.Key, string(each.Operator), each.Value, string(each.Effect))
	}
	return framework.Signature{Key: joinKey(parts...)}
}

func (t *tolerations) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	ok := true
	for _, taint := range node.Taints {
		switch {
		case !t.repelledBy(taint):
		case causes == nil:
			return false
		case strings.HasPrefix(taint.Key, model.ReadinessTaintPrefix):
			ok = causes.Add(reasonReadinessTaint.For(taintText(taint)))
		case taint.Key == cordonTaint.Key && node.Cordoned:
			ok = causes.Add(reasonCordoned.For(""))
		case strings.HasPrefix(taint.Key, "node.kubernetes.io/"):
			ok = causes.Add(reasonConditionTaint.For(taintText(taint)))
		default:
			ok = causes.Add(reasonTaint.For(taintText(taint)))
		}
	}
	return ok
}

// repelledBy evaluates the operators Gt and Lt too, since the API server admits them only
// in clusters where they are enabled.
func (t *tolerations) repelledBy(taint *pb.Taint) bool {
	core := corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)}
	if core.Effect != corev1.TaintEffectNoSchedule && core.Effect != corev1.TaintEffectNoExecute {
		return false
	}
	for i := range t.list {
		if t.list[i].ToleratesTaint(klog.Logger{}, &core, true) {
			return false
		}
	}
	return true
}

func taintText(t *pb.Taint) string {
	if t.Value == "" {
		return t.Key + ":" + t.Effect
	}
	return t.Key + "=" + t.Value + ":" + t.Effect
}

// readinessRules names the rules that manage a taint.
func readinessRules(state *model.State, taint string) string {
	var names []string
	for f := range state.All(pb.Kind_KIND_NODE_READINESS_RULE) {
		spec := f.GetNodeReadinessRule().GetSpec()
		if spec.GetTaint() != nil && !spec.DryRun && taintText(spec.Taint) == taint {
			names = append(names, f.Key.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return " of rule " + strings.Join(names, ", ")
}
