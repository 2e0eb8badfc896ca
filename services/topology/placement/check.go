package placement

import (
	"fmt"
	"slices"
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// verdict collects causes. A nil one wants only to know whether there is any.
type verdict struct{ causes []cause }

// fail records a cause, and reports whether the check can stop there.
func (v *verdict) fail(kind pb.CauseType, subject string) bool {
	if v == nil {
		return true
	}
	if c := (cause{kind, subject}); !slices.Contains(v.causes, c) {
		v.causes = append(v.causes, c)
	}
	return false
}

// causes returns everything that keeps a pod off a node now. The next call overwrites it.
func (b *board) causes(d *demand, s *slot) []cause {
	v := &b.verdict
	v.causes = v.causes[:0]
	for _, limits := range [][]limit{d.limits, d.own} {
		for _, l := range limits {
			if !l.nodes.Contains(s.ID) {
				v.fail(l.kind, l.subject)
			}
		}
	}
	checkNode(d.base, s.Node, v)
	for _, r := range d.requests {
		if r.amount > s.free[r.resource] {
			v.fail(pb.CauseType_CAUSE_TYPE_RESOURCE, b.resources[r.resource])
		}
	}
	b.checkHoldings(d, s, v)
	checkTies(d, s, v)
	return v.causes
}

// The check functions return false only if the verdict is nil and there is a cause.

// checkNode applies the rules that neither the label index nor other pods bear on.
func checkNode(b *base, n *model.Node, v *verdict) bool {
	tolerations := b.spec.GetTolerations()
	if n.Cordoned && repels(cordonTaint, tolerations) && v.fail(pb.CauseType_CAUSE_TYPE_CORDONED, "") {
		return false
	}
	for _, taint := range n.Taints {
		switch {
		case !repels(taint, tolerations):
		case v == nil:
			return false
		case strings.HasPrefix(taint.Key, model.ReadinessTaintPrefix):
			v.fail(pb.CauseType_CAUSE_TYPE_READINESS, taintText(taint))
		case taint.Key == cordonTaint.Key && n.Cordoned: // the cordon's own taint
			v.fail(pb.CauseType_CAUSE_TYPE_CORDONED, "")
		default:
			v.fail(pb.CauseType_CAUSE_TYPE_TAINT, taintText(taint))
		}
	}
	for _, feature := range b.spec.GetRequiredFeatures() {
		if !slices.Contains(n.Fact.GetNode().GetDeclaredFeatures(), feature) && v.fail(pb.CauseType_CAUSE_TYPE_FEATURE, feature) {
			return false
		}
	}
	return true
}

func checkTies(d *demand, s *slot, v *verdict) bool {
	for _, t := range d.ties {
		if !t.check(t.role, s, v) {
			return false
		}
	}
	return true
}

// copies returns how many pods of one base the node's free resources hold.
func (b *base) copies(s *slot) int {
	n := s.free[0]
	for _, r := range b.requests[1:] {
		free := s.free[r.resource]
		if free < r.amount {
			return 0
		}
		n = min(n, free/r.amount)
	}
	return int(min(max(n, 0), MaxPods))
}

// holdings is what the pods on a node have taken apart from resources.
type holdings struct {
	ports []*pb.HostPort
	disks []*pb.InlineDisk
	// attached is nil until a pod with a counted volume asks.
	attached *attached
}

func (b *board) holdings(s *slot) *holdings {
	if s.held == nil {
		s.held = &holdings{}
		for r := range b.residentsOn(s) {
			s.held.ports = append(s.held.ports, r.Spec.GetHostPorts()...)
			for _, volume := range r.Spec.GetVolumes() {
				if disk := volume.GetDisk(); disk != nil {
					s.held.disks = append(s.held.disks, disk)
				}
			}
		}
	}
	return s.held
}

func (b *board) checkHoldings(d *demand, s *slot, v *verdict) bool {
	if !d.holds() {
		return true
	}
	for _, want := range d.spec.GetHostPorts() {
		taken := slices.ContainsFunc(b.holdings(s).ports, func(p *pb.HostPort) bool {
			return p.Port == want.Port && p.Protocol == want.Protocol && (p.Ip == want.Ip || p.Ip == "" || want.Ip == "")
		})
		if taken && (v == nil || v.fail(pb.CauseType_CAUSE_TYPE_HOST_PORT, fmt.Sprintf("%d/%s", want.Port, want.Protocol))) {
			return false
		}
	}
	for _, want := range d.disks {
		for _, id := range want.Ids {
			taken := slices.ContainsFunc(b.holdings(s).disks, func(disk *pb.InlineDisk) bool {
				return (!disk.ReadOnly || !want.ReadOnly) && slices.Contains(disk.Ids, id)
			})
			if taken && v.fail(pb.CauseType_CAUSE_TYPE_DISK_IN_USE, id) {
				return false
			}
		}
	}
	return b.checkAttachments(d, s, v) && b.storage.check(&d.volumes, s, v)
}

// hold takes a pod's ports and volumes.
func (b *board) hold(d *demand, s *slot) {
	if ports := d.spec.GetHostPorts(); len(ports)+len(d.disks) > 0 {
		h := b.holdings(s)
		ported, disked := len(h.ports), len(h.disks)
		h.ports, h.disks = append(h.ports, ports...), append(h.disks, d.disks...)
		b.undo = append(b.undo, func() { h.ports, h.disks = h.ports[:ported], h.disks[:disked] })
	}
	b.attach(d, s)
	b.storage.take(&d.volumes, s.ID)
}
