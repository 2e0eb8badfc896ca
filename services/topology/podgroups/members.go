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

// standing is how much a pod has to say about its group, from most to least.
type standing uint8

const (
	live standing = iota
	finished
	// A leaving pod is being deleted. It will never be scheduled, and needs no group.
	leaving
	// A guest is a live pod that names a group other than its own, as an orphaned
	// pod does. It keeps that group from being deleted, and nothing more.
	guest
)

type member struct {
	standing standing
	revision string
	pod      *pb.Fact // nil sorts first, to seek with
}

// place returns the group that a pod bears on, and how. The member is zero if there is none.
func place(settings *pb.PodGroupSettings, pod *pb.Fact) (groupID, member) {
	scheduler, names := pod.GetPod().GetSpec().GetSchedulerName(), settings.GetSchedulerNames()
	if !slices.Contains(names, scheduler) && (len(names) > 0 || scheduler != defaultScheduler) {
		return groupID{}, member{}
	}
	controller := fact.Controller(pod)
	id := groupID{pod.Key.Namespace, cmp.Or(controller.GetUid(), pod.Uid)}
	m := member{pod: pod, revision: pod.Labels[revisionLabels[workload.OwnerKind(controller)]]}
	switch {
	case pod.DeleteTime != nil:
		m.standing = leaving
	case fact.Finished(pod.GetPod()):
		m.standing = finished
	}
	name := pod.Annotations[groupNameKey]
	switch named, ok := parseID(id.namespace, name); {
	case name == "" || ok && named == id:
		return id, m
	case ok && m.standing == live:
		return named, member{standing: guest, pod: pod}
	}
	return groupID{}, member{}
}

// revisionLabels names the pod label that tells an owner's templates apart.
var revisionLabels = map[pb.Kind]string{
	pb.Kind_KIND_STATEFUL_SET: "controller-revision-hash",
	pb.Kind_KIND_DAEMON_SET:   "pod-template-generation",
}

// outside reports whether the pod has yet to be annotated with its group.
func (m member) outside() bool {
	return m.standing <= finished && m.pod.Annotations[groupNameKey] == ""
}

func (m member) unbound() bool { return m.standing == live && m.pod.GetPod().GetNodeName() == "" }

// compare puts the oldest first among pods of one standing and revision.
func (m member) compare(o member) int {
	return cmp.Or(
		cmp.Compare(m.standing, o.standing),
		strings.Compare(m.revision, o.revision),
		cmp.Compare(m.pod.GetCreateTime().GetSeconds(), o.pod.GetCreateTime().GetSeconds()),
		strings.Compare(m.pod.GetKey().GetName(), o.pod.GetKey().GetName()),
	)
}

// roster is all that a verdict needs to know of a group's pods.
type roster struct {
	// sample is the pod that a group is built from: the oldest live pod of the
	// newest revision, else a live pod, else a finished one, else nil.
	sample *pb.Fact
	// peers yields the live pods of the sample's revision, in any order.
	peers iter.Seq[*pb.Fact]
	// outdated is set if the owner has a newer revision than any live pod.
	outdated bool
	// Whether there is any such pod.
	live, unbound, outside, leaving, guests bool
}

// group is the index of one group's pods.
type group struct {
	members *btree.BTreeG[member]
	outside map[string]*pb.Fact // by name
	unbound int
	door    door
	// due is when the group may be restored; zero unless it is missed.
	due time.Time
	// witness is the pod that the group last fitted. The search for one that fits
	// resumes there, which saves time and decides nothing.
	witness member
}

func newGroup() *group {
	less := func(a, b member) bool { return a.compare(b) < 0 }
	return &group{members: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true}), outside: map[string]*pb.Fact{}}
}

func (g *group) add(m member) {
	g.members.Set(m)
	if m.outside() {
		g.outside[m.pod.Key.Name] = m.pod
	}
	if m.unbound() {
		g.unbound++
	}
}

func (g *group) remove(m member) {
	g.members.Delete(m)
	delete(g.outside, m.pod.Key.Name)
	if m.unbound() {
		g.unbound--
	}
}

// first returns the first member of a standing whose revision is at least the one given, or the zero member.
func (g *group) first(s standing, revision string) (found member) {
	g.members.Ascend(member{standing: s, revision: revision}, func(m member) bool {
		if m.standing == s {
			found = m
		}
		return false
	})
	return found
}

func (g *group) roster(c cluster) roster {
	r := roster{
		unbound: g.unbound > 0,
		outside: len(g.outside) > 0,
		leaving: g.first(leaving, "").pod != nil,
		guests:  g.first(guest, "").pod != nil,
	}
	sample := g.first(live, "")
	if r.live = sample.pod != nil; !r.live {
		r.sample = g.first(finished, "").pod
		return r
	}
	if newest := c.newestRevision(sample.pod); newest != "" {
		if m := g.first(live, newest); m.revision == newest {
			sample = m
		} else {
			r.outdated = true
		}
	}
	r.sample = sample.pod
	peer := func(m member) bool { return m.standing == live && m.revision == sample.revision }
	r.peers = func(yield func(*pb.Fact) bool) {
		from, more := sample, true
		if g.witness.pod != nil && peer(g.witness) {
			from = g.witness
		}
		g.members.Ascend(from, func(m member) bool {
			if !peer(m) {
				return false
			}
			more = yield(m.pod)
			return more
		})
		if more {
			g.members.Ascend(sample, func(m member) bool { return m.compare(from) < 0 && yield(m.pod) })
		}
	}
	return r
}
