package filters

import (
	"fmt"
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

var reasonHostPort = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_HOST_PORT, Text: "host port %s is taken"}

// nodePorts keeps two pods from using the same host port on one node.
type nodePorts struct{}

func (nodePorts) Needs() []pb.Kind { return nil }
func (nodePorts) Permanent()       {}
func (nodePorts) SpecOnly()        {}

func (nodePorts) PreFilter(c *framework.CycleState) framework.Rule {
	if !c.AnySpec(func(spec *pb.PodSpec) bool { return len(spec.GetHostPorts()) > 0 }) {
		return nil
	}
	used := newNodeUsage(c.Snapshot, (*pb.PodSpec).GetHostPorts)
	same := func(a, b *pb.PodSpec) bool { return equalMessages(a.GetHostPorts(), b.GetHostPorts()) }
	return perSpec(same, func(spec *pb.PodSpec) []framework.Constraint {
		if len(spec.GetHostPorts()) == 0 {
			return nil
		}
		return []framework.Constraint{&hostPorts{used, spec.HostPorts}}
	})
}

func (nodePorts) PodEvents(before, after *framework.PodInfo) []framework.Event {
	if !left(before, after) {
		return nil
	}
	return portEvents(before.Spec.GetHostPorts())
}

func portEvents(ports []*pb.HostPort) (events []framework.Event) {
	for _, port := range ports {
		events = append(events, podEvent("freed port", portText(port)))
	}
	return events
}

func portText(port *pb.HostPort) string { return fmt.Sprintf("%d/%s", port.Port, port.Protocol) }

type hostPorts struct {
	used   *nodeUsage[*pb.HostPort]
	wanted []*pb.HostPort
}

func (p *hostPorts) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	ok := true
	for _, want := range p.wanted {
		if slices.ContainsFunc(p.used.on(node), func(have *pb.HostPort) bool {
			return have.Port == want.Port && have.Protocol == want.Protocol && (have.Ip == want.Ip || have.Ip == "" || want.Ip == "")
		}) {
			if causes == nil {
				return false
			}
			ok = causes.Add(reasonHostPort.For(portText(want)))
		}
	}
	return ok
}

func (p *hostPorts) Signature() framework.Signature {
	return framework.Signature{Key: contentKey(&pb.PodSpec{HostPorts: p.wanted})}
}

func (p *hostPorts) MaxPods(node *framework.NodeInfo, _ int) int {
	if p.Check(node, nil) {
		return 1
	}
	return 0
}

func (p *hostPorts) ExactBound()                        {}
func (p *hostPorts) Reserve(node *framework.NodeInfo)   { p.used.push(node, p.wanted) }
func (p *hostPorts) Unreserve(node *framework.NodeInfo) { p.used.pop(node, p.wanted) }
func (p *hostPorts) WaitsFor() []framework.Event        { return portEvents(p.wanted) }
