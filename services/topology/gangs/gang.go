package gangs

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// gang is what one state says of one gang. It does not change once it is stored.
type gang struct {
	workload.Identity
	key fact.Key
	// members is the live pods, oldest first.
	members []*member
	// owners is the watched controllers of the members, and ownerUIDs covers the others too.
	owners    []*pb.Fact
	ownerUIDs []string
	hold      *pb.Hold

	size     int
	priority int32
	// started is true once a pod has been released. From then on the gang waits for no missing pod.
	started bool
	// reservation names the one whose capacity the gang may take.
	reservation                      string
	deleteStranded, allowUnevaluated bool

	// invalidReason is what a person must fix, and missing what the gang waits for before
	// it can join the queue. Either may be empty.
	invalidReason, missing string
	// layout is set if a member is gated and the gang is valid. Each member that is
	// bound or has a pin is a survivor in it.
	layout *workload.Gang
	// withdrawReason is why the pins of the gated members are being withdrawn, if they are.
	withdrawReason string
	// noNodes is true if the cluster listed no node when the gang was read.
	noNodes bool
	// writeError is the API server's latest answer to a failing write to a member.
	writeError string
	// queueTime is the record of when its other gates were removed, if there is one.
	queueTime *pb.QueueTime
	// queueTimeUpdate brings that record up to date. It is nil if there is no need.
	queueTimeUpdate *pb.Delta
	// starving is true once it has been in the queue for longer than the patience.
	starving bool
	// wake is when time alone changes any of this, or the zero time.
	wake time.Time
}

// member is a live pod of a gang.
type member struct {
	*pb.Fact
	gated bool
	// node is where the pod is bound, pinned or has capacity held; empty if nowhere.
	node string
	// rank is the one that it was given with its node, or -1.
	rank int
	// pin is its entry in the hold, unless that no longer counts.
	pin      *pb.Pin
	stranded bool
}

func (m *member) bound() bool { return m.GetPod().NodeName != "" }

// held reports whether a member has capacity, and waits to be released to it.
func (m *member) held() bool { return m.gated && m.pin != nil }

// unplaced reports whether all that a member waits for is capacity.
func (m *member) unplaced() bool {
	return m.gated && m.pin == nil && len(m.GetPod().SchedulingGates) == 1
}

// hasOtherGate reports whether a member waits at another gate as well as Isoline's.
func (m *member) hasOtherGate() bool { return m.gated && len(m.GetPod().SchedulingGates) > 1 }

func (g *gang) has(test func(*member) bool) bool { return slices.ContainsFunc(g.members, test) }

// first returns the oldest member that passes a test, or nil.
func (g *gang) first(test func(*member) bool) *member {
	if i := slices.IndexFunc(g.members, test); i >= 0 {
		return g.members[i]
	}
	return nil
}

func (g *gang) count(test func(*member) bool) (n int) {
	for _, m := range g.members {
		if test(m) {
			n++
		}
	}
	return n
}

func isGated(m *member) bool    { return m.gated }
func isStranded(m *member) bool { return m.stranded }

// alone reports whether the gang is a pod on its own, and not the pods that another pod owns.
func (g *gang) alone() bool { return g.Kind == workload.KindPod && g.UID == g.members[0].Uid }

// queued reports whether the gang waits for nothing but capacity.
func (g *gang) queued() bool {
	return g.invalidReason == "" && g.missing == "" && g.withdrawReason == "" && g.has((*member).unplaced)
}

// gatedSince returns when the oldest gated member was created. There must be one.
func (g *gang) gatedSince() time.Time { return g.first(isGated).CreateTime.AsTime() }

// read gathers a gang from the names of its listed pods. It has no members unless a
// live pod is managed.
func read(state *model.State, key fact.Key, names sets.Set[string]) *gang {
	g := &gang{key: key, noNodes: noNodes(state), hold: state.Get(key).GetHold(), queueTime: state.Get(queueTimeKey(key)).GetQueueTime()}
	var pods []*pb.Fact
	for name := range names {
		pods = append(pods, state.Get(podKey(key.Namespace, name)))
	}
	if !slices.ContainsFunc(pods, managed) {
		return g
	}
	g.Identity = workload.Identify(pods[0])
	if g.UID != "" {
		for pod := range state.Lookup(model.PodsByController, g.UID) {
			if live(pod) && !names.Has(pod.Key.Name) && workload.Identify(pod) == g.Identity {
				pods = append(pods, pod)
			}
		}
	}
	slices.SortFunc(pods, func(a, b *pb.Fact) int {
		return cmp.Or(cmp.Compare(a.CreateTime.GetSeconds(), b.CreateTime.GetSeconds()), strings.Compare(a.Key.Name, b.Key.Name))
	})

	g.addMembers(state, pods)
	g.findOwners(state)
	g.readOptions(state.Settings().GetGangs())
	g.readSize()
	if g.invalidReason == "" && g.has(isGated) {
		var err error
		if g.layout, err = g.arrange(); err != nil {
			g.invalidReason = err.Error()
		}
	}
	return g
}

// addMembers makes members of pods, each with its pin.
func (g *gang) addMembers(state *model.State, pods []*pb.Fact) {
	pins := make(map[string]*pb.Pin, len(g.hold.GetPins()))
	for _, pin := range g.hold.GetPins() {
		pins[pin.Uid] = pin
	}
	g.priority = pods[0].GetPod().GetSpec().GetPriority()
	for _, pod := range pods {
		m := &member{Fact: pod, gated: gate.Closed(pod), rank: -1}
		pin, pinned := pins[pod.Uid], gate.PinnedNode(pod)
		switch {
		case m.gated && pin != nil && pin.Withdrawals == gate.Withdrawals(pod):
			m.pin, m.node, m.rank = pin, pin.Node, int(pin.Rank)
		case pinned != "":
			g.started, m.node = true, pinned
			if rank, err := strconv.ParseUint(pod.Annotations[gate.RankKey], 10, 31); err == nil {
				m.rank = int(rank)
			}
			if pin.GetNode() == pinned {
				m.pin = pin
			}
		}
		m.node = cmp.Or(pod.GetPod().NodeName, m.node)
		g.members, g.priority = append(g.members, m), max(g.priority, pod.GetPod().GetSpec().GetPriority())
	}
	// The first pods of a release may end before the last are released.
	if !g.started && g.has((*member).held) {
		g.started = slices.ContainsFunc(g.hold.Pins, func(pin *pb.Pin) bool {
			pod := state.Get(podKey(pin.Namespace, pin.Name))
			return pod.GetUid() == pin.Uid && gate.PinnedNode(pod) != ""
		})
	}
}

func (g *gang) findOwners(state *model.State) {
	seen := sets.New[string]()
	for _, m := range g.members {
		ref := fact.Controller(m.Fact)
		if ref == nil || g.alone() || seen.Has(ref.Uid) {
			continue
		}
		seen.Insert(ref.Uid)
		g.ownerUIDs = append(g.ownerUIDs, ref.Uid)
		kind := workload.OwnerKind(ref)
		watched := slices.Contains(workload.SizedOwnerKinds(), kind)
		if owner := state.Get(fact.Key{Kind: kind, Namespace: g.Namespace, Name: ref.Name}); owner.GetUid() == ref.Uid && owner.GetWorkload() != nil && watched {
			g.owners = append(g.owners, owner)
		} else if watched {
			g.missing = fmt.Sprintf("waits for its owner, %s %.253s, to be seen", ref.Kind, ref.Name)
		}
	}
}

func (g *gang) fail(format string, args ...any) {
	g.invalidReason = cmp.Or(g.invalidReason, fmt.Sprintf(format, args...))
}

// annotation returns the value that the members give a key, or else their owners. Gated
// members alone decide if there are any, since the others may be of an older template.
func (g *gang) annotation(key string) (value string) {
	anyGated := g.has(isGated)
	for _, m := range g.members {
		if own := m.Annotations[key]; own != "" && m.gated == anyGated {
			if value != "" && own != value {
				g.fail("annotation %s: pods say both %.64q and %.64q", key, value, own)
			}
			value = cmp.Or(value, own)
		}
	}
	for _, owner := range g.owners {
		value = cmp.Or(value, owner.Annotations[key])
	}
	return value
}

// choice reads an annotation that has one of two values.
func (g *gang) choice(key, yes, no string, byDefault bool) bool {
	value := g.annotation(key)
	if value == "" {
		return byDefault
	}
	if value != yes && value != no {
		g.fail("annotation %s: %.64q is not %s or %s", key, value, yes, no)
	}
	return value == yes
}

func (g *gang) readOptions(settings *pb.GangSettings) {
	if len(g.Name) > maxNameBytes {
		g.Name = fact.Text(g.Name[:maxNameBytes])
		g.fail("its name is longer than the limit of %d bytes", maxNameBytes)
	}
	g.reservation = g.annotation(reservationKey)
	g.allowUnevaluated = g.choice(unevaluatedKey, "true", "false", false)
	g.deleteStranded = g.choice(strandedKey, "delete", "keep", settings.GetDeleteStranded())
}

// readSize finds how many pods the gang should have, and what it still waits for.
func (g *gang) readSize() {
	for _, key := range g.SizeKeys() {
		if text := g.annotation(key); text != "" && g.size == 0 {
			size, err := strconv.Atoi(text)
			if err != nil || size < 1 {
				g.fail("annotation %s: %.64q is not a positive whole number", key, text)
			}
			g.size = max(size, 1)
		}
	}
	switch alone := g.alone(); {
	case alone && g.size > 1:
		g.fail("annotation %s: it needs %s, to name the gang", workload.SizeKey, workload.GangKey)
	case alone:
		g.size = 1
	case g.size > 0 || g.missing != "":
	case g.UID != "" && len(g.owners) == 1:
		g.size = int(g.owners[0].GetWorkload().GetReplicas())
	default:
		g.fail("its size is not known: set the annotation %s on its pods", workload.SizeKey)
	}
	if g.size > workload.MaxPods {
		g.fail("%d pods are more than the limit of %d", g.size, workload.MaxPods)
		g.size = 0
	}
	ordered := false
	for _, owner := range g.owners {
		g.size -= int(owner.GetWorkload().Spent)
		ordered = ordered || owner.GetWorkload().OrderedReady
	}
	g.size = max(g.size, len(g.members))

	if g.missing != "" {
		return
	}
	blocked := g.first((*member).hasOtherGate)
	switch {
	case !g.started && len(g.members) < g.size:
		if g.missing = fmt.Sprintf("has %d of its %d pods", len(g.members), g.size); ordered {
			g.missing += "; a StatefulSet makes the rest only with podManagementPolicy: Parallel"
		}
	case g.waitsAtOtherGate():
		others := slices.DeleteFunc(slices.Clone(blocked.GetPod().SchedulingGates), func(name string) bool { return name == gate.Name })
		g.missing = fmt.Sprintf("pod %s waits at the gate %s", blocked.Key.Name, others[0])
	}
}
