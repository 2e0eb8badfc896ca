package model

import (
	"slices"

	"k8s.io/utils/ptr"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Repels reports whether a taint keeps away what does not tolerate it.
func Repels(taint *pb.Taint) bool {
	return taint.GetEffect() == "NoSchedule" || taint.GetEffect() == "NoExecute"
}

// SelectsByName reports whether a rule picks its devices by driver, pool and name alone. The others
// use a class or CEL, which only placement evaluates.
func SelectsByName(rule *pb.DeviceTaintRule) bool {
	s := rule.GetSelector()
	return s != nil && s.DeviceClass == nil && len(s.Selectors) == 0
}

// taintRules is the DeviceTaintRules that select by name.
type taintRules struct {
	// byPool has those that name no pool under "".
	byPool map[string][]*pb.DeviceTaintRule
}

func readTaintRules(s *State) *taintRules {
	rules := &taintRules{byPool: map[string][]*pb.DeviceTaintRule{}}
	for f := range s.All(pb.Kind_KIND_DEVICE_TAINT_RULE) {
		if rule := f.GetDeviceTaintRule(); SelectsByName(rule) {
			rules.byPool[rule.Selector.GetPool()] = append(rules.byPool[rule.Selector.GetPool()], rule)
		}
	}
	return rules
}

// DeviceTaints returns a device's own taints, and then those of the rules that select it by name.
func (s *State) DeviceTaints(pool *DevicePool, d *Device) []*pb.Taint {
	taints, rules := slices.Clip(d.Taints), s.gpus.taintRules
	if rules == nil {
		return taints
	}
	for _, name := range slices.Compact([]string{"", pool.Name}) {
		for _, rule := range rules.byPool[name] {
			if by := rule.Selector; ptr.Deref(by.Driver, pool.Driver) == pool.Driver && ptr.Deref(by.Pool, pool.Name) == pool.Name && ptr.Deref(by.Device, d.Name) == d.Name {
				taints = append(taints, rule.Taint)
			}
		}
	}
	return taints
}
