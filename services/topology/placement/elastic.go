package placement

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxBatches bounds the kinds of optional members that are tried by themselves. The rest follow the last.
const maxBatches = 64

// batch is optional members of one role that ask the same, in the order in which they get nodes.
// A unit is one member, or one slice.
type batch struct {
	units [][]*workload.Member
	// taken is how many units are in the choice so far.
	taken int
}

// elasticSearch looks for the most optional members that fit beside a gang's required ones.
type elasticSearch struct {
	ctx      context.Context
	snapshot *Snapshot
	gang     *workload.Gang
	options  PlaceOptions
	batches  []*batch
	// survivors and required count the members that are in no batch.
	survivors, required int
	err                 error
}

func isOptional(m *workload.Member) bool { return m.Optional && m.Node == "" }

func hasOptional(gang *workload.Gang) bool {
	for _, role := range gang.Roles {
		for i := range role.Members {
			if isOptional(&role.Members[i]) {
				return true
			}
		}
	}
	return false
}

// placeElastic places all of a gang if it can, and otherwise as much as fits. It refuses the
// gang unless that meets its minimum, and gives some member a node.
func (s *Snapshot) placeElastic(ctx context.Context, gang *workload.Gang, options PlaceOptions) (*Placement, error) {
	unexplained := options
	unexplained.Unexplained = true
	if whole, err := s.placeAll(ctx, gang, unexplained); err != nil || whole.Fits() {
		return whole, err
	}
	e := &elasticSearch{ctx: ctx, snapshot: s, gang: gang, options: options}
	e.addBatches()
	e.takeEnough()
	first := e.chosen()
	switch {
	case e.fits():
		e.extend()
	case len(e.batches) == 1:
		return e.refuse(first)
	default: // smaller pods may reach the minimum where the first did not
		slices.SortStableFunc(e.batches, compareRequests)
		e.takeNone()
		if e.extend(); !e.enough() || !e.fits() {
			return e.refuse(first)
		}
	}
	chosen := e.chosen()
	answer, err := s.placeAll(ctx, chosen, options)
	if err = cmp.Or(e.err, err); err != nil {
		return nil, err
	}
	if waiting := gang.Size() - chosen.Size(); answer.Fits() && waiting > 0 {
		answer.Report.WaitingPods = uint32(waiting)
		answer.Report.Summary += fmt.Sprintf("; %d more must wait for capacity", waiting)
	}
	return answer, nil
}

// refuse explains why the first members that meet the minimum do not fit. If those never could, it speaks of
// the smallest members instead, for which waiting may help.
func (e *elasticSearch) refuse(first *workload.Gang) (*Placement, error) {
	answer, err := e.snapshot.placeAll(e.ctx, first, e.options)
	if err == nil && answer.Report.TooSmall && len(e.batches) > 1 {
		e.takeNone()
		e.takeEnough()
		if smallest, failed := e.snapshot.placeAll(e.ctx, e.chosen(), e.options); failed != nil || !smallest.Fits() {
			answer, err = smallest, failed
		}
	}
	if err == nil && answer.refusal != nil && len(e.batches) > 1 { // other members could make up the minimum
		answer.refusal.events = append(answer.refusal.events, anyChange)
	}
	return answer, cmp.Or(e.err, err)
}

func (e *elasticSearch) addBatches() {
	for _, role := range e.gang.Roles {
		var optional []*workload.Member
		for i := range role.Members {
			switch m := &role.Members[i]; {
			case m.Node != "":
				e.survivors++
			case m.Optional:
				optional = append(optional, m)
			default:
				e.required++
			}
		}
		slices.SortStableFunc(optional, func(a, b *workload.Member) int {
			if len(role.Slices) > 0 {
				return a.Rank - b.Rank
			}
			return trueFirst(a.UID != "", b.UID != "")
		})
		var b *batch
		for i, m := range optional {
			if i > 0 && len(role.Slices) > 0 && m.Rank/role.Slices[0].Size == optional[i-1].Rank/role.Slices[0].Size {
				b.units[len(b.units)-1] = append(b.units[len(b.units)-1], m)
				continue
			}
			if b == nil || len(e.batches) < maxBatches && !proto.Equal(m.Spec, b.units[0][0].Spec) {
				b = &batch{}
				e.batches = append(e.batches, b)
			}
			b.units = append(b.units, []*workload.Member{m})
		}
	}
}

func compareRequests(a, b *batch) int {
	x, y := a.units[0][0].Spec.GetRequests(), b.units[0][0].Spec.GetRequests()
	return cmp.Or(cmp.Compare(model.GPUs(x), model.GPUs(y)), cmp.Compare(x["cpu"], y["cpu"]), cmp.Compare(x["memory"], y["memory"]))
}

func (e *elasticSearch) takeNone() {
	for _, b := range e.batches {
		b.taken = 0
	}
}

// takeEnough takes units in order, until the choice would do.
func (e *elasticSearch) takeEnough() {
	for _, b := range e.batches {
		for b.taken < len(b.units) && !e.enough() {
			b.taken++
		}
	}
}

// enough reports whether the choice so far would do.
func (e *elasticSearch) enough() bool {
	pods := e.required
	for _, b := range e.batches {
		for _, unit := range b.units[:b.taken] {
			pods += len(unit)
		}
	}
	return pods > 0 && e.survivors+pods >= e.gang.Minimum
}

// chosen returns the gang without the optional members that are not taken.
func (e *elasticSearch) chosen() *workload.Gang {
	left := sets.New[podName]()
	for _, b := range e.batches {
		for _, m := range slices.Concat(b.units[b.taken:]...) {
			left.Insert(nameOf(m))
		}
	}
	return e.gang.Excerpt(func(_ *workload.Role, m *workload.Member) bool { return !left.Has(nameOf(m)) })
}

func (e *elasticSearch) fits() bool {
	answer, err := e.snapshot.placeAll(e.ctx, e.chosen(), PlaceOptions{Within: e.options.Within, Unexplained: true, AnyNodes: true})
	e.err = cmp.Or(e.err, err)
	return err == nil && answer.Fits()
}

// extend takes as many more units of each batch as fit.
func (e *elasticSearch) extend() {
	for _, b := range e.batches {
		from := b.taken
		more := sort.Search(len(b.units)-from, func(n int) bool {
			b.taken = from + n + 1
			return !e.fits()
		})
		b.taken = from + more
	}
}
