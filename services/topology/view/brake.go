package view

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// brakeWindow is how long a destructive write goes on counting toward the limits.
// A bad change often arrives one node at a time.
const brakeWindow = 10 * time.Minute

// brake is the state of one feature's destructive writes. Each needs a permit,
// which is a recorded decision, so the count survives restarts and is the same on
// every replica. Permits are given freely until the recent and the pending
// together pass the limits. From then on none is given and none expires, until an
// operator approves or the pending writes are no longer wanted.
type brake struct {
	engaged bool
	pending []*pb.Fact // at risk, with no permit
	recent  int        // permits that count
	total   int        // objects of the kinds concerned, deleted ones included

	decisions []plan.Decision
	wake      time.Time
	// counted is the kinds whose objects bear on total.
	counted sets.Set[pb.Kind]
}

// stillValid reports whether applyBrake would give b again after some changes, if the risks
// are the same. It spares each view a walk through all the permits and waiting writes.
func (b *brake) stillValid(changes []model.Change, now time.Time) bool {
	// New permits carry the time at which they were asked for.
	if len(b.pending) > 0 && !b.engaged || !b.wake.IsZero() && !now.Before(b.wake) {
		return false
	}
	return !slices.ContainsFunc(changes, func(c model.Change) bool {
		return c.Key.Kind == pb.Kind_KIND_PERMIT || c.Key.Kind == pb.Kind_KIND_SETTINGS ||
			(c.Old == nil || c.New == nil || c.Old.Uid != c.New.Uid) && b.counted.Has(c.Key.Kind)
	})
}

// Permits are stored under their feature's name as a namespace.
func permitKey(feature pb.Feature, object *pb.Fact) fact.Key {
	return fact.Key{
		Kind:      pb.Kind_KIND_PERMIT,
		Namespace: fact.FeatureName(feature),
		Name:      fact.KeyOf(object).String() + "#" + object.Uid,
	}
}

func permit(key fact.Key, feature pb.Feature, target *pb.Key, approved bool, now time.Time) *pb.Delta {
	return fact.Put(&pb.Fact{
		Key:        key.Proto(),
		CreateTime: timestamppb.New(now),
		Body:       &pb.Fact_Permit{Permit: &pb.Permit{Feature: feature, Target: target, Approved: approved}},
	})
}

func applyBrake(state *model.State, feature pb.Feature, outputs plan.Snapshot, now time.Time) (b brake) {
	atRisk := sets.New[fact.Key]()
	b.counted = sets.New[pb.Kind]()
	for object := range outputs.Risks() {
		key := permitKey(feature, object)
		if !atRisk.Has(key) && state.Get(key) == nil {
			b.pending = append(b.pending, object)
			b.counted.Insert(object.Key.Kind)
		}
		atRisk.Insert(key)
	}

	for record := range state.InNamespace(pb.Kind_KIND_PERMIT, fact.FeatureName(feature)) {
		if p := record.GetPermit(); len(b.pending) > 0 && !p.Approved {
			b.recent++
			b.counted.Insert(p.Target.GetKind())
			// An object that was made again under the same name is another object.
			if current := state.Get(fact.FromProto(p.Target)); current == nil || permitKey(feature, current) != fact.KeyOf(record) {
				b.total++
			}
		}
		if expiry := record.CreateTime.AsTime().Add(brakeWindow); expiry.After(now) {
			if b.wake.IsZero() || expiry.Before(b.wake) {
				b.wake = expiry
			}
		} else if !atRisk.Has(fact.KeyOf(record)) {
			b.decisions = append(b.decisions, plan.Decision{Delta: fact.Remove(fact.KeyOf(record))})
		}
	}
	for kind := range b.counted {
		b.total += state.Count(kind)
	}

	limits := state.Settings().GetBrake()
	if limits == nil {
		limits = fact.DefaultBrake()
	}
	count := b.recent + len(b.pending)
	b.engaged = count > int(limits.Objects) && count*100 > b.total*int(limits.Percent)
	if b.engaged {
		b.decisions = nil
		return b
	}
	for _, object := range b.pending {
		b.decisions = append(b.decisions, plan.Decision{Delta: permit(permitKey(feature, object), feature, object.Key, false, now)})
	}
	return b
}

func (b *brake) problem(feature pb.Feature) *pb.Problem {
	names := make([]string, len(b.pending))
	for i, object := range b.pending {
		names[i] = fact.KeyOf(object).String()
	}
	return &pb.Problem{
		Feature: feature,
		Reason:  "BrakeEngaged",
		Message: fmt.Sprintf("%d of %d objects would be deleted or drained, %d of them already; read `isoline diff`, then run `isoline cluster approve`. Waiting: %s",
			b.recent+len(b.pending), b.total, b.recent, plan.List(names)),
	}
}

// Braked reports whether the brake blocks some of the plan's steps.
func (p *Plan) Braked() bool { return p.brake.engaged }

// BrakeID identifies the set of objects for which the brake blocks the plan's steps. It is
// the same on every replica, and "" if the brake blocks nothing.
func (p *Plan) BrakeID() string {
	if !p.brake.engaged {
		return ""
	}
	keys := make([]string, len(p.brake.pending))
	for i, object := range p.brake.pending {
		keys[i] = permitKey(p.Feature, object).String()
	}
	slices.Sort(keys)
	digest := sha256.Sum256([]byte(strings.Join(keys, "\n")))
	return hex.EncodeToString(digest[:8])
}

// Approval returns the records that approve what the brake blocks now and start its
// count again, and the objects approved.
func (v *View) Approval(now time.Time) (records []*pb.Delta, approved []*pb.Key) {
	for _, p := range v.Plans {
		if !p.brake.engaged {
			continue
		}
		for _, object := range p.brake.pending {
			records = append(records, permit(permitKey(p.Feature, object), p.Feature, object.Key, true, now))
			approved = append(approved, object.Key)
		}
		for record := range v.InNamespace(pb.Kind_KIND_PERMIT, fact.FeatureName(p.Feature)) {
			if old := record.GetPermit(); !old.Approved {
				records = append(records, permit(fact.KeyOf(record), p.Feature, old.Target, true, record.CreateTime.AsTime()))
			}
		}
	}
	return records, approved
}
