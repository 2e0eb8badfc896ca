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
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// gang is what one state says of one gang. It does not change once it is stored.
type gang struct {
	*workload.Group
	key fact.Key
	// members is the live pods, oldest first.
	members []*member
	// expected is the pods that are yet to be created, and that the gang holds or seeks capacity for.
	expected []*member
	// strays is the gated pods that have a pin in the hold, and are now in another gang.
	strays []*member
	// unmanaged is a pod that asks something of Isoline though no pod of its gang has the gate, or nil.
	unmanaged      *pb.Fact
	controllerUIDs sets.Set[string]
	// dependencies is the objects that describe the gang, or would.
	dependencies sets.Set[fact.Key]
	hold         *pb.Hold

	priority int32
	// turn orders the gangs of one priority, in Unix seconds. It is when the oldest member was created, unless short gangs go first.
	turn       int64
	shortFirst bool
	// atMinimum is true once enough members have a node, so that it only wants more. Otherwise a gang
	// that has started is repairing: it goes first in the queue, and may use reserved nodes.
	atMinimum, repairing bool
	// reservation names the one whose capacity the gang may take.
	reservation                      string
	deleteStranded, allowUnevaluated bool
	// stageTimeout is how long it holds capacity for expected pods, and stageTimedOut is true once that has passed.
	stageTimeout  time.Duration
	stageTimedOut bool

	// invalidReason is what a person must fix, and missing what the gang waits for before
	// it can join the queue. Either may be empty.
	invalidReason, missing string
	// layout is set if the gang is valid, and has a member that is gated or a pod that is expected.
	// Each member that is bound or has a pin is a survivor in it.
	layout *workload.Gang
	// withdrawReason is why the pins of the gated members are being withdrawn, if they are.
	withdrawReason string
	// plannedKey is that of its planned hold, and awaitsPlan what that has it wait for, if anything.
	plannedKey fact.Key
	awaitsPlan string
	// partlyBound is true if it has bound pods and cannot be completed, and restarts if it asks to start again then.
	partlyBound, restarts bool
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

// member is a live pod of a gang, or an expected one, whose fact has only a name and a spec.
type member struct {
	*pb.Fact
	gated bool
	// node is where the pod is bound, pinned or has capacity held; empty if nowhere.
	node string
	// rank is the one that it was given with its node, or -1.
	rank int
	// pin is its entry in the hold, unless that no longer counts.
	pin *pb.Pin
	// inherited is the pin that was held for it before it was created, until the hold lists it by its UID.
	inherited *pb.Pin
	// optional is true if the gang can start without it.
	optional bool
	stranded bool
}

func (m *member) bound() bool { return m.GetPod().NodeName != "" }

// held reports whether a member has capacity, and waits to be released to it.
func (m *member) held() bool { return m.gated && m.pin != nil }

// unplaced reports whether all that a member waits for is capacity.
func (m *member) unplaced() bool {
	return m.gated && m.pin == nil && m.inherited == nil && len(m.GetPod().SchedulingGates) == 1
}

// awaitsBinding reports whether the pod has been released, and is not bound yet.
func (m *member) awaitsBinding() bool { return !m.gated && m.node != "" && !m.bound() }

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

func hasNode(m *member) bool    { return m.node != "" }
func isGated(m *member) bool    { return m.gated }
func isStranded(m *member) bool { return m.stranded }

// queued reports whether the gang waits for nothing but capacity.
func (g *gang) queued() bool {
	return g.invalidReason == "" && g.missing == "" && g.withdrawReason == "" && g.awaitsPlan == "" && g.has((*member).unplaced)
}

// gatedSince returns when the oldest gated member was created. There must be one.
func (g *gang) gatedSince() time.Time { return g.first(isGated).CreateTime.AsTime() }

// read gathers a gang from the names of its listed pods. It has no members unless a
// live pod is managed.
func read(state *model.State, key fact.Key, names sets.Set[string], now time.Time) *gang {
	g := &gang{
		Group: &workload.Group{}, key: key, noNodes: noNodes(state),
		hold: state.Get(key).GetHold(), queueTime: state.Get(queueTimeKey(key)).GetQueueTime(),
	}
	objects := workload.ObjectsOf(state)
	defer func() {
		g.dependencies = objects.Sought().Clone()
		for _, m := range g.strays {
			g.dependencies.Insert(fact.KeyOf(m.Fact))
		}
		g.Detach()
	}()
	pods := g.gather(objects, state, names)
	g.findStrays(state, names)
	if len(pods) == 0 {
		return g
	}
	g.Group = objects.Group(objects.Identify(pods[0]), pods)
	if !slices.ContainsFunc(pods, workload.Managed) {
		g.unmanaged = pods[0]
		return g
	}
	g.addMembers(state, pods)
	g.readOptions(state.Settings().GetGangs())
	if g.Err != nil {
		g.fail("%v", g.Err)
	}
	if len(g.NotEvaluated) > 0 && !g.allowUnevaluated {
		g.fail("%s", cannotCheck(g.NotEvaluated))
	}
	g.atMinimum = g.count(hasNode) >= g.Minimum
	g.repairing = g.Started && !g.atMinimum
	g.findMissing()
	if g.invalidReason == "" && (g.has(isGated) || len(g.hold.GetTemplates()) > 0 || g.hold.GetStageTimedOut()) {
		if err := g.layOut(now); err != nil {
			g.invalidReason = err.Error()
		}
	}
	g.turn, g.shortFirst = pods[0].CreateTime.GetSeconds(), state.Settings().GetGangs().GetShortFirst()
	if g.shortFirst && g.layout != nil {
		g.turn = placement.Turn(time.Unix(g.turn, 0), g.layout.TimeLimit).Unix()
	}
	return g
}

// gather returns the gang's live pods, oldest first. It returns none if they ask nothing of Isoline.
func (g *gang) gather(objects *workload.Objects, state *model.State, names sets.Set[string]) (pods []*pb.Fact) {
	for name := range names {
		pods = append(pods, state.Get(podKey(g.key.Namespace, name)))
	}
	if len(pods) == 0 || !slices.ContainsFunc(pods, concernsIsoline) && !objects.OwnerAnnotated(slices.MinFunc(pods, olderFirst)) {
		return nil
	}
	if id := objects.Identify(pods[0]); id.UID != "" {
		for pod := range state.Lookup(model.PodsByController, id.UID) {
			if workload.Live(pod) && !names.Has(pod.Key.Name) && objects.Identify(pod) == id {
				pods = append(pods, pod)
			}
		}
	}
	pods = slices.DeleteFunc(pods, objects.Superseded)
	slices.SortFunc(pods, olderFirst)
	return pods
}

func olderFirst(a, b *pb.Fact) int {
	return cmp.Or(cmp.Compare(a.CreateTime.GetSeconds(), b.CreateTime.GetSeconds()), strings.Compare(a.Key.Name, b.Key.Name))
}

// addMembers makes members of pods, each with its pin.
func (g *gang) addMembers(state *model.State, pods []*pb.Fact) {
	pins := make(map[string]*pb.Pin, len(g.hold.GetPins()))
	for _, pin := range g.hold.GetPins() {
		pins[pin.Uid] = pin
	}
	g.priority, g.controllerUIDs = pods[0].GetPod().GetSpec().GetPriority(), sets.New[string]()
	for _, pod := range pods {
		m := &member{Fact: pod, gated: gate.Closed(pod), rank: -1}
		pin, pinned := pins[pod.Uid], gate.PinnedNode(pod)
		switch {
		case m.gated && pin != nil && pin.Withdrawals == gate.Withdrawals(pod):
			m.pin, m.node, m.rank = pin, pin.Node, int(pin.Rank)
		case pinned != "":
			m.node = pinned
			if rank, err := strconv.ParseUint(pod.Annotations[gate.RankKey], 10, 31); err == nil {
				m.rank = int(rank)
			}
			if pin.GetNode() == pinned {
				m.pin = pin
			}
		}
		if ref := fact.Controller(pod); ref != nil && !g.Alone() {
			g.controllerUIDs.Insert(ref.Uid)
		}
		m.node = cmp.Or(pod.GetPod().NodeName, m.node)
		g.members, g.priority = append(g.members, m), max(g.priority, pod.GetPod().GetSpec().GetPriority())
	}
	// The first pods of a release may end before the last are released.
	if !g.Started && g.has((*member).held) {
		g.Started = slices.ContainsFunc(g.hold.Pins, func(pin *pb.Pin) bool {
			pod := state.Get(podKey(pin.Namespace, pin.Name))
			return pod.GetUid() == pin.Uid && gate.PinnedNode(pod) != "" && !workload.Live(pod)
		})
	}
}

func (g *gang) fail(format string, args ...any) {
	g.invalidReason = cmp.Or(g.invalidReason, fmt.Sprintf(format, args...))
}

// choice reads an annotation that has one of two values.
func (g *gang) choice(key, yes, no string, byDefault bool) bool {
	value := g.Annotation(key)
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
	g.reservation = g.Annotation(workload.ReservationKey)
	g.allowUnevaluated = g.choice(workload.UnevaluatedKey, "true", "false", false)
	g.deleteStranded = g.choice(workload.StrandedKey, "delete", "keep", settings.GetDeleteStranded())
	g.restarts = g.choice(workload.PartlyBoundKey, "restart", "wait", false)
	g.stageTimeout = duration(settings.GetStageTimeout(), DefaultStageTimeout)
	if text := g.Annotation(workload.StageTimeoutKey); text != "" {
		timeout, err := time.ParseDuration(text)
		if err != nil || timeout < time.Second || timeout > MaxStageTimeout {
			g.fail("annotation %s: %.64q is not a duration from 1s to 24h", workload.StageTimeoutKey, text)
			return
		}
		g.stageTimeout = timeout
	}
}

func cannotCheck(rules []string) string {
	return fmt.Sprintf("Isoline cannot check %s; to release its pods all the same, set the annotation %s to \"true\"",
		strings.Join(rules, "; "), workload.UnevaluatedKey)
}

// findMissing says what the gang waits for before it can join the queue.
func (g *gang) findMissing() {
	switch {
	case g.UnseenOwner != "":
		g.missing = fmt.Sprintf("waits for its owner, %s, to be seen", g.UnseenOwner)
	case !g.Started && g.Incomplete != "":
		g.missing = g.Incomplete
	case g.waitsAtOtherGate():
		blocked := g.first((*member).hasOtherGate)
		others := slices.DeleteFunc(slices.Clone(blocked.GetPod().SchedulingGates), func(name string) bool { return name == gate.Name })
		g.missing = fmt.Sprintf("pod %s waits at the gate %s", blocked.Key.Name, others[0])
	}
}
