package disruption

import (
	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Victim is the pods that one workload loses. Each pod of an independent workload is a victim by itself.
type Victim struct {
	Workload *running.Workload
	// Pods is by name.
	Pods []running.Pod
	// To has, for each pod, the node on which its replacement can run. It is nil if the workload has to wait.
	To []string

	cost       cost
	candidates []*candidate
	// gang is the replacements, with the workload's other pods as survivors. index gives each one's place in Pods, by name.
	gang  *workload.Gang
	index map[string]int
	// report is the last answer about the gang.
	report *pb.ClusterPlacement
}

type readGang struct {
	gang *workload.Gang
	err  error
}

// prepare makes a victim's gang, if it has none. It reports false if the workload's annotations cannot be read.
func (p *planner) prepare(v *Victim) bool {
	if v.gang != nil {
		return true
	}
	read, known := p.gangs[v.Workload]
	if v.Workload.Independent {
		read.gang = &workload.Gang{Roles: []workload.Role{{Name: workload.DefaultRole, Members: []workload.Member{{Pod: workload.PodOf(v.Pods[0].Fact)}}}}}
	} else if !known {
		read.gang, read.err = v.Workload.Gang()
		p.gangs[v.Workload] = read
	}
	if read.err != nil {
		v.report = &pb.ClusterPlacement{Verdict: pb.Verdict_VERDICT_CANNOT_FIT, Summary: read.err.Error()}
		return false
	}
	evicted, staying := map[string]int{}, map[string]string{}
	for i, pod := range v.Pods {
		evicted[pod.Fact.Key.Name] = i
	}
	if !v.Workload.Independent {
		for _, pod := range v.Workload.Pods {
			staying[pod.Fact.Key.Name] = pod.Node.Name
		}
	}
	v.index = map[string]int{}
	v.gang = editMembers(read.gang, func(m *workload.Member) {
		if i, ok := evicted[m.Name]; ok {
			m.Pod, m.Node = v.Pods[i].Replacement(), ""
			v.index[m.Name] = i
		} else {
			m.Node = staying[m.Name]
		}
	})
	p.work += len(v.index) + len(staying)
	return true
}

// editMembers returns a copy of a gang with each member changed.
func editMembers(gang *workload.Gang, edit func(*workload.Member)) *workload.Gang {
	return gang.Excerpt(func(_ *workload.Role, m *workload.Member) bool {
		edit(m)
		return true
	})
}

// expected gives a pod that does not exist yet a UID, so that it satisfies the affinity of those placed after it.
func expected(pod workload.Pod) workload.Pod {
	if pod.UID == "" {
		pod.UID = "planned"
	}
	return pod
}

func (p *planner) assume(pins []placement.Pin) {
	for _, pin := range pins {
		p.snapshot.Assume(expected(pin.Member.Pod), pin.Node)
	}
}

// placeReplacements finds nodes for a victim's replacements, and counts them there. Within may be nil, for any node.
func (p *planner) placeReplacements(v *Victim, within *roaring.Bitmap) bool {
	if v.To = nil; !p.prepare(v) {
		return false
	}
	answer, _ := p.place(v.gang, placement.PlaceOptions{Within: within, Unexplained: true})
	if v.report = answer.Report; answer.Fits() {
		v.setDestinations(answer.Pins)
		p.assume(answer.Pins)
	}
	return answer.Fits()
}

func (v *Victim) setDestinations(pins []placement.Pin) {
	v.To = make([]string, len(v.Pods))
	for _, pin := range pins {
		v.To[v.index[pin.Member.Name]] = pin.Node
	}
}
