package gangs

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// A plan of evictions records a planned hold for each gang that it concerns. That is a reservation
// which the gang takes over without naming it. It also lists the pods that must be gone first.

// plannedSeparator joins the parts of a planned hold's name. No other reservation's name has it.
const plannedSeparator = ":"

// overdueAfter is how long after its grace period a pod is no longer expected to end.
const overdueAfter = time.Minute

// PlannedHoldKey returns the key of a gang's planned hold. It leaves out the UID, which a manifest lacks.
func PlannedHoldKey(id workload.Identity) fact.Key {
	id.UID = ""
	key := holdKey(id)
	key.Name = strings.ReplaceAll(strings.TrimSuffix(key.Name, separator), separator, plannedSeparator)
	return key
}

func isPlanned(hold fact.Key) bool { return strings.Contains(hold.Name, plannedSeparator) }

// OverdueAt returns when a terminating pod counts as stuck.
func OverdueAt(pod *pb.Fact) time.Time { return pod.DeleteTime.AsTime().Add(overdueAfter) }

// readPlanned works out whether a plan keeps the gang out of the queue.
//
// A victim waits from the start, or its first new pods would join the old ones that are about to go.
// A gang that capacity is made for waits from the first eviction on. Until then it may go elsewhere.
func (g *gang) readPlanned(state *model.State, now time.Time) {
	if len(g.members) == 0 {
		return
	}
	g.plannedKey = PlannedHoldKey(g.Identity)
	g.dependencies.Insert(g.plannedKey)
	hold := state.Get(g.plannedKey).GetHold()
	if hold == nil {
		return
	}
	own := sets.New[string]()
	for _, m := range g.members {
		own.Insert(m.Uid)
	}
	left, committed := 0, false
	for _, ref := range hold.Awaited {
		key := podKey(ref.Namespace, ref.Name)
		g.dependencies.Insert(key)
		switch pod := state.Get(key); {
		case pod.GetUid() != ref.Uid || fact.Finished(pod.GetPod()):
			committed = true
		case pod.DeleteTime == nil:
			left, committed = left+1, committed || own.Has(ref.Uid)
		case now.Before(OverdueAt(pod)):
			left, committed, g.wake = left+1, true, plan.Earliest(g.wake, OverdueAt(pod))
		default:
			committed = true
		}
	}
	switch {
	case left > 0 && committed:
		g.awaitsPlan = fmt.Sprintf("waits for %d of the %d pods that %s evicts to end", left, len(hold.Awaited), hold.Holder)
	case hold.Confines && !g.createdInOrder() && len(g.members)+len(g.expected) < g.Size && g.count(isGated) < len(hold.Pins):
		// Placed by itself, the first to come could take a node that another needs.
		g.awaitsPlan = fmt.Sprintf("waits for the pods that replace those that %s evicted", hold.Holder)
	}
}

// createdInOrder reports whether the gang's controller creates a pod only once those before it are Ready.
func (g *gang) createdInOrder() bool {
	return slices.ContainsFunc(g.Controllers, func(c *pb.Fact) bool { return c.GetWorkload().GetOrderedReady() })
}

// heldNodes returns the ids of a hold's nodes.
func heldNodes(state *model.State, hold *pb.Fact) *roaring.Bitmap {
	nodes := roaring.New()
	for _, pin := range hold.GetHold().GetPins() {
		if node := state.Node(pin.Node); node != nil {
			nodes.Add(node.ID)
		}
	}
	return nodes
}
