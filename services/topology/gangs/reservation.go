package gangs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// The most that one cluster's reservations may come to.
const (
	MaxReservations = 1000
	MaxReservedPods = 50_000
)

var (
	// ErrTaken means that a reservation of that name is another's, or for another workload.
	ErrTaken = errors.New("the name is taken")
	// ErrTooMany means that a cluster has as many reservations, or reserved pods, as it may.
	ErrTooMany = errors.New("too much is reserved")
)

func reservationKeyOf(namespace, name string) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_HOLD, Namespace: namespace, Name: name}
}

// Request is what one holder asks about one reservation.
type Request struct {
	Namespace, Name, Holder string
	Now                     time.Time
}

// current returns the request's reservation if it is in force, or else nil.
func (r Request) current(state *model.State) (*pb.Fact, error) {
	f := state.Get(reservationKeyOf(r.Namespace, r.Name))
	switch {
	case f == nil || placement.Expired(f.GetHold(), r.Now):
		return nil, nil
	case f.GetHold().Holder != r.Holder:
		return nil, fmt.Errorf("%w: reservation %s/%s is held by %q", ErrTaken, r.Namespace, r.Name, f.GetHold().Holder)
	}
	return f, nil
}

// InForce reports whether the holder has the reservation, so that Reserve would only renew it.
func (r Request) InForce(state *model.State) bool {
	f, _ := r.current(state) // another's is not the holder's
	return f != nil
}

// ReserveIn finds capacity for a gang, or renews the reservation that has its digest. It
// returns the records to store, as a decision that rests on the snapshot's state.
func (r Request) ReserveIn(ctx context.Context, snapshot *placement.Snapshot, gang *workload.Gang, digest []byte, ttl time.Duration) ([]*pb.Delta, *pb.ReserveResponse, error) {
	state := snapshot.State()
	old, err := r.current(state)
	if err != nil {
		return nil, nil, err
	}
	expiry := timestamppb.New(r.Now.Add(ttl))
	if old != nil {
		if !bytes.Equal(old.GetHold().ManifestDigest, digest) {
			return nil, nil, fmt.Errorf("%w: reservation %s/%s is for another manifest; release it first", ErrTaken, r.Namespace, r.Name)
		}
		renewed := proto.CloneOf(old)
		renewed.GetHold().ExpireTime = expiry
		return []*pb.Delta{fact.Put(renewed)}, &pb.ReserveResponse{
			Reservation: reservationOf(state.Cluster, renewed, true),
			Placement:   &pb.ClusterPlacement{Verdict: pb.Verdict_VERDICT_FITS, Summary: "renewed on the same nodes"},
		}, nil
	}

	// What this clock takes as expired goes in the same decision, so that no slower clock can renew it.
	var records []*pb.Delta
	count, pods := 0, 0
	for f := range state.All(pb.Kind_KIND_HOLD) {
		if placement.Expired(f.GetHold(), r.Now) {
			records = append(records, fact.Remove(fact.KeyOf(f)))
		} else if key := fact.KeyOf(f); isReservation(key) && !isPlanned(key) {
			count, pods = count+1, pods+len(f.GetHold().GetPins())
		}
	}
	if count >= MaxReservations || pods+gang.Size() > MaxReservedPods {
		return nil, nil, fmt.Errorf("%w: a cluster may have %d reservations, of %d pods in all", ErrTooMany, MaxReservations, MaxReservedPods)
	}

	answer, err := snapshot.Place(ctx, gang, placement.PlaceOptions{})
	if err != nil {
		return nil, nil, err
	}
	reply := &pb.ReserveResponse{Placement: answer.Report}
	if !answer.Fits() {
		return nil, reply, nil
	}
	hold := HoldFor(answer.Pins)
	hold.Holder, hold.ManifestDigest, hold.ExpireTime = r.Holder, digest, expiry
	f := &pb.Fact{Key: reservationKeyOf(r.Namespace, r.Name).Proto(), CreateTime: timestamppb.New(r.Now), Body: &pb.Fact_Hold{Hold: hold}}
	reply.Reservation = reservationOf(state.Cluster, f, true)
	return append(records, fact.Put(f)), reply, nil
}

// Release returns the record that ends a reservation, or nothing if it is not in force.
func (r Request) Release(state *model.State) ([]*pb.Delta, error) {
	f, err := r.current(state)
	if f == nil {
		return nil, err
	}
	return []*pb.Delta{fact.Remove(fact.KeyOf(f))}, nil
}

// HoldFor returns a hold that keeps some nodes for pods like those that were placed on them.
func HoldFor(pins []placement.Pin) *pb.Hold {
	hold := &pb.Hold{}
	for _, pin := range pins {
		m := pin.Member
		hold.Pins = append(hold.Pins, &pb.Pin{
			Node: pin.Node, Namespace: m.Namespace, Name: m.Name, Role: pin.Role, Rank: uint32(m.Rank), Template: addTemplate(hold, m.Labels, m.Spec),
		})
	}
	return hold
}

// addTemplate returns the index of a pod's template in a hold. Neighbours that are alike share one.
func addTemplate(hold *pb.Hold, labels map[string]string, spec *pb.PodSpec) uint32 {
	if n := len(hold.Templates); n == 0 || spec != hold.Templates[n-1].Spec || !maps.Equal(labels, hold.Templates[n-1].Labels) {
		hold.Templates = append(hold.Templates, &pb.HeldPod{Labels: labels, Spec: spec})
	}
	return uint32(len(hold.Templates) - 1)
}

// refreshReservation has a reservation removed once it has expired. The queue counts its
// capacity as used until then.
func (u *update) refreshReservation(key fact.Key) {
	var (
		out  plan.Output
		wake time.Time
	)
	if hold := u.in.State.Get(key).GetHold(); placement.Expired(hold, u.in.Now) {
		out.Decisions = []plan.Decision{{Delta: fact.Remove(key), ReadOnly: true}}
	} else if hold.GetExpireTime() != nil {
		wake = hold.ExpireTime.AsTime()
	}
	u.result.timers.set(key, wake)
	u.out.Set(key.String(), out)
}

// Reservations describes those in force, by namespace and name. With a name, it
// gives only those of that name, with their pods.
func Reservations(state *model.State, namespace, name string, now time.Time) (all []*pb.Reservation) {
	for f := range state.All(pb.Kind_KIND_HOLD) {
		key := fact.KeyOf(f)
		if isReservation(key) && len(f.GetHold().GetPins()) > 0 && !placement.Expired(f.GetHold(), now) && matches(namespace, key.Namespace) && matches(name, key.Name) {
			all = append(all, reservationOf(state.Cluster, f, name != ""))
		}
	}
	return all
}

func reservationOf(cluster string, f *pb.Fact, withPods bool) *pb.Reservation {
	hold := f.GetHold()
	r := &pb.Reservation{
		Cluster: cluster, Namespace: f.Key.Namespace, Name: f.Key.Name,
		Holder: hold.GetHolder(), ExpireTime: hold.GetExpireTime(), Size: uint32(len(hold.GetPins())),
	}
	if withPods {
		for _, pin := range hold.GetPins() {
			r.Pods = append(r.Pods, &pb.PlacedPod{Role: pin.Role, Rank: new(pin.Rank), Node: pin.Node, Namespace: pin.Namespace, Name: pin.Name})
		}
	}
	return r
}
