package podgroups

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

const (
	defaultScheduler = "volcano"
	namePrefix       = "podgroup-"
)

// groupID is a group's namespace and the UID that it is named for.
type groupID struct{ namespace, uid string }

func parseID(namespace, name string) (groupID, bool) {
	uid, ok := strings.CutPrefix(name, namePrefix)
	return groupID{namespace, uid}, ok
}

func (id groupID) name() string { return namePrefix + id.uid }

func (id groupID) key() fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_POD_GROUP, Namespace: id.namespace, Name: id.name()}
}

// podStatus orders pods by how much they count for their group, from most to least.
type podStatus uint8

const (
	live podStatus = iota
	finished
	// A terminating pod is being deleted. It will never be scheduled, and needs no group.
	terminating
	// A crossOwner pod is live and names the group of another owner, as an orphaned
	// pod does. It keeps that group from being deleted, and nothing more.
	crossOwner
)

type member struct {
	podStatus podStatus
	revision  string
	pod       *pb.Fact // nil sorts first, to seek with
}

// groupOf returns the group that a pod counts for, and its membership. The member is zero if there is none.
func groupOf(settings *pb.PodGroupSettings, pod *pb.Fact) (groupID, member) {
	scheduler, names := pod.GetPod().GetSpec().GetSchedulerName(), settings.GetSchedulerNames()
	if !slices.Contains(names, scheduler) && (len(names) > 0 || scheduler != defaultScheduler) {
		return groupID{}, member{}
	}
	controller := fact.Controller(pod)
	id := groupID{pod.Key.Namespace, cmp.Or(controller.GetUid(), pod.Uid)}
	m := member{pod: pod, revision: pod.Labels[revisionLabels[workload.OwnerKind(controller)]]}
	switch {
	case pod.DeleteTime != nil:
		m.podStatus = terminating
	case fact.Finished(pod.GetPod()):
		m.podStatus = finished
	}
	name := pod.Annotations[groupNameKey]
	switch named, ok := parseID(id.namespace, name); {
	case name == "" || ok && named == id:
		return id, m
	case ok && m.podStatus == live:
		return named, member{podStatus: crossOwner, pod: pod}
	}
	return groupID{}, member{}
}

// revisionLabels names the pod label that tells an owner's templates apart.
var revisionLabels = map[pb.Kind]string{
	pb.Kind_KIND_STATEFUL_SET: "controller-revision-hash",
	pb.Kind_KIND_DAEMON_SET:   "pod-template-generation",
}

// unannotated reports whether the pod has yet to be annotated with its group.
func (m member) unannotated() bool {
	return m.podStatus <= finished && m.pod.Annotations[groupNameKey] == ""
}

func (m member) unbound() bool { return m.podStatus == live && m.pod.GetPod().GetNodeName() == "" }

// compare puts the oldest first among pods of one status and revision.
func (m member) compare(o member) int {
	return cmp.Or(
		cmp.Compare(m.podStatus, o.podStatus),
		strings.Compare(m.revision, o.revision),
		cmp.Compare(m.pod.GetCreateTime().GetSeconds(), o.pod.GetCreateTime().GetSeconds()),
		strings.Compare(m.pod.GetKey().GetName(), o.pod.GetKey().GetName()),
	)
}

// podSummary is all that planGroup needs to know of a group's pods.
type podSummary struct {
	// sample is the pod that a group is built from: the oldest live pod of the
	// newest revision, else a live pod, else a finished one, else nil.
	sample *pb.Fact
	// siblings yields the live pods of the sample's revision, in any order.
	siblings iter.Seq[*pb.Fact]
	// outdated is set if the owner has a newer revision than any live pod.
	outdated bool
	// Whether there is any such pod.
	live, unbound, unannotated, terminating, crossOwner bool
}

// group is the index of one group's pods.
type group struct {
	members     *btree.BTreeG[member]
	unannotated map[string]*pb.Fact // by name
	unbound     int
	joinState   joinState
	// due is when the group may be restored; zero unless it was deleted and is still needed.
	due time.Time
	// lastMatchingPod is the pod that the stored group last matched. The search for a
	// match starts there, which saves time and does not change the outcome.
	lastMatchingPod member
}

func newGroup() *group {
	less := func(a, b member) bool { return a.compare(b) < 0 }
	return &group{members: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true}), unannotated: map[string]*pb.Fact{}}
}

func (g *group) add(m member) {
	g.members.Set(m)
	if m.unannotated() {
		g.unannotated[m.pod.Key.Name] = m.pod
	}
	if m.unbound() {
		g.unbound++
	}
}

func (g *group) remove(m member) {
	g.members.Delete(m)
	delete(g.unannotated, m.pod.Key.Name)
	if m.unbound() {
		g.unbound--
	}
}

// first returns the first member of a status whose revision is at least the one given, or the zero member.
func (g *group) first(s podStatus, revision string) (found member) {
	g.members.Ascend(member{podStatus: s, revision: revision}, func(m member) bool {
		if m.podStatus == s {
			found = m
		}
		return false
	})
	return found
}

func (g *group) podSummary(c cluster) podSummary {
	summary := podSummary{
		unbound:     g.unbound > 0,
		unannotated: len(g.unannotated) > 0,
		terminating: g.first(terminating, "").pod != nil,
		crossOwner:  g.first(crossOwner, "").pod != nil,
	}
	sample := g.first(live, "")
	if summary.live = sample.pod != nil; !summary.live {
		summary.sample = g.first(finished, "").pod
		return summary
	}
	if newest := c.newestRevision(sample.pod); newest != "" {
		if m := g.first(live, newest); m.revision == newest {
			sample = m
		} else {
			summary.outdated = true
		}
	}
	summary.sample = sample.pod
	sibling := func(m member) bool { return m.podStatus == live && m.revision == sample.revision }
	summary.siblings = func(yield func(*pb.Fact) bool) {
		from, more := sample, true
		if g.lastMatchingPod.pod != nil && sibling(g.lastMatchingPod) {
			from = g.lastMatchingPod
		}
		g.members.Ascend(from, func(m member) bool {
			if !sibling(m) {
				return false
			}
			more = yield(m.pod)
			return more
		})
		if more {
			g.members.Ascend(sample, func(m member) bool { return m.compare(from) < 0 && yield(m.pod) })
		}
	}
	return summary
}
