package gangs

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxDrains is how many gangs may have a domain closed for them at once.
const maxDrains = 4

// drains is what one review knows of the gangs that have waited long.
type drains struct {
	count int
	// hopeless is the gangs that no amount of draining would make room for.
	hopeless sets.Set[likeness]
}

func (p *pass) starvesAt(g *gang) time.Time {
	return g.waitingSince().Add(duration(p.State.Settings().GetGangs().GetPatience(), DefaultPatience))
}

func (p *pass) starving(g *gang) bool { return !p.Now.Before(p.starvesAt(g)) }

// endsByItself reports whether a pod's room can be expected back with no one's help.
func endsByItself(pod *pb.Fact) bool {
	return pod.DeleteTime != nil || !slices.Contains([]string{"ReplicaSet", "StatefulSet", "DaemonSet", "Node"}, fact.Controller(pod).GetKind())
}

// mayEnd also takes in the services that Isoline placed, which their users will remove some day.
func mayEnd(pod *pb.Fact) bool {
	return endsByItself(pod) || enrolled(pod) && fact.Controller(pod).GetKind() != "DaemonSet"
}

// drain closes a domain to the gangs behind g, so that g gets the room that comes free
// there. It takes the nearest domain that will hold g once pods end. That domain only
// comes nearer from then on, so the choice is stable with nothing recorded. It returns
// what to add to the gang's message.
func (r *review) drain(g *gang, question *workload.Gang, like likeness, refusal *pb.ClusterPlacement) string {
	if r.drains.count == maxDrains || r.drains.hopeless.Has(like) {
		return ""
	}
	own := g.byName()
	future := func(ends func(*pb.Fact) bool) placement.Cluster {
		c := r.cluster(nil)
		c.Avoid = r.closed
		c.Gone = func(pod *pb.Fact) bool {
			return ends(pod) && (own[pod.Key.Name] == nil || own[pod.Key.Name].Uid != pod.Uid)
		}
		return c
	}
	fits := func(c placement.Cluster) *placement.Placement {
		r.work += r.State.Count(pb.Kind_KIND_POD) / 10
		if answer, err := r.search(c, question); err == nil && answer.Fits() {
			return answer
		}
		return nil
	}

	c := future(mayEnd)
	anywhere := fits(c)
	if anywhere == nil {
		if like != unique {
			r.drains.hopeless.Insert(like)
		}
		return ""
	}
	if sooner := fits(future(endsByItself)); sooner != nil {
		c, anywhere = future(endsByItself), sooner
	}
	domain := anywhere.Report.Domain
	for _, shortfall := range refusal.Shortfalls {
		within := c
		within.Avoid = slices.Concat(c.Avoid, r.nodesOutside(r.inside(shortfall.Domain)))
		if fits(within) != nil {
			domain = shortfall.Domain
			break
		}
	}

	r.drains.count++
	r.closed = slices.Concat(r.closed, usable(c, question, r.inside(domain)))
	if domain == nil {
		return "; the room that comes free is kept for it"
	}
	return "; the room that comes free in " + cmp.Or(domain.Value, domain.Name) + " is kept for it"
}

// inside returns the test for a domain's nodes. A nil domain is the whole cluster.
func (p *pass) inside(ref *pb.DomainReference) func(node string) bool {
	if ref == nil {
		return func(string) bool { return true }
	}
	if domain := p.Tree().Get(ref.Name); domain != nil && ref.Level != corev1.LabelHostname {
		return func(node string) bool { return domain.Nodes.Contains(p.State.Node(node).ID) }
	}
	return func(node string) bool { return node == ref.Name }
}

// usable returns the nodes of a domain on which an unplaced member could run, by name.
// Rules about volumes and other pods are left out, so that few members differ.
func usable(c placement.Cluster, question *workload.Gang, inside func(node string) bool) []string {
	nodes := sets.New[string]()
	var tried []*pb.PodSpec
	for _, role := range question.Roles {
		for _, m := range role.Members {
			spec := &pb.PodSpec{
				Requests: m.Spec.GetRequests(), Tolerations: m.Spec.GetTolerations(),
				NodeSelector: m.Spec.GetNodeSelector(), NodeAffinity: m.Spec.GetNodeAffinity(),
			}
			if m.Node != "" || slices.ContainsFunc(tried, func(other *pb.PodSpec) bool { return proto.Equal(spec, other) }) {
				continue
			}
			tried = append(tried, spec)
			for _, room := range placement.Copies(c, workload.Pod{Namespace: m.Namespace, Spec: spec}) {
				if inside(room.Node) {
					nodes.Insert(room.Node)
				}
			}
		}
	}
	return sets.List(nodes)
}
