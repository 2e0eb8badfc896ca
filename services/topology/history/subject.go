package history

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxSpans bounds the memory that one question takes.
const maxSpans = 200_000

// ErrTooWide means that a subject is made of too many objects.
var ErrTooWide = fmt.Errorf("the subject has had more than %d members; ask about a part of it", maxSpans)

var always = store.Range{Last: math.MaxInt64}

// Subject is the objects that a history is about, each for as long as it belonged.
type Subject struct {
	members map[fact.Key][]store.Range
	size    int
	// stays is set for a gang.
	stays []stay
}

func newSubject(keys ...fact.Key) *Subject {
	s := &Subject{members: map[fact.Key][]store.Range{}}
	for _, key := range keys {
		s.add(key, always)
	}
	return s
}

// add joins a range to the object's last one where they meet, as its versions' do.
func (s *Subject) add(key fact.Key, r store.Range) {
	ranges := s.members[key]
	if n := len(ranges); n > 0 && r.First <= ranges[n-1].Last && ranges[n-1].First <= r.Last {
		ranges[n-1] = store.Range{First: min(r.First, ranges[n-1].First), Last: max(r.Last, ranges[n-1].Last)}
		return
	}
	s.members[key], s.size = append(ranges, r), s.size+1
}

// gather calls admit for versions of facts; see [store.Log.Versions].
func (s *Subject) gather(ctx context.Context, log *store.Log, kind pb.Kind, namespace, text string, admit func(*pb.Fact, store.Range)) error {
	return log.Versions(ctx, kind, namespace, text, func(f *pb.Fact, during store.Range) error {
		if admit(f, during); s.size > maxSpans {
			return ErrTooWide
		}
		return nil
	})
}

func (s *Subject) spans() (spans []store.Span) {
	for key, ranges := range s.members {
		for _, r := range ranges {
			spans = append(spans, store.Span{Key: key, Range: r})
		}
	}
	return spans
}

// Known reports whether the log holds anything of the subject.
func (s *Subject) Known(ctx context.Context, log *store.Log) (bool, error) {
	return log.Knows(ctx, slices.Collect(maps.Keys(s.members)))
}

// Object returns one object as a subject. A binding comes with the capacity allotted to it.
func Object(key fact.Key) *Subject {
	if key.Kind == pb.Kind_KIND_RESOURCE_BINDING || key.Kind == pb.Kind_KIND_CLUSTER_RESOURCE_BINDING {
		return newSubject(key, fact.Key{Kind: pb.Kind_KIND_ALLOTMENT, Namespace: key.Namespace, Name: key.Name})
	}
	return newSubject(key)
}

// Gang returns the gangs and reservations named NAMESPACE/NAME as a subject: their pods and claims, their holds,
// and each node while one of the pods was running there. For KIND/NAMESPACE/NAME it returns only the gangs of that
// kind. A kind begins with a capital, which no namespace does.
func Gang(ctx context.Context, log *store.Log, gang string) (*Subject, error) {
	kind, rest, _ := strings.Cut(gang, "/")
	if kind == "" || !unicode.IsUpper(rune(kind[0])) {
		kind, rest = "", gang
	}
	namespace, name, _ := strings.Cut(rest, "/")
	s := newSubject()
	if name == "" {
		return s, nil
	}
	if kind == "" {
		s.add(fact.Key{Kind: pb.Kind_KIND_HOLD, Namespace: namespace, Name: name}, always) // a reservation
	}
	// The key of a gang that spans controllers, such as a JobSet, cannot be told from its pods.
	err := s.gather(ctx, log, pb.Kind_KIND_HOLD, namespace, name, func(hold *pb.Fact, _ store.Range) {
		if key := fact.KeyOf(hold); gangs.IsHoldOf(key, kind, name) && s.members[key] == nil {
			s.add(key, always)
		}
	})
	if err != nil {
		return nil, err
	}
	return s, s.gather(ctx, log, pb.Kind_KIND_POD, namespace, name, func(pod *pb.Fact, during store.Range) {
		if !workload.MayBeIn(pod, kind, name) {
			return
		}
		if its, hold := gangs.Of(pod); its == name {
			s.add(hold, always)
		}
		s.add(fact.KeyOf(pod), during)
		s.addClaims(pod, during)
		if node := pod.GetPod().GetNodeName(); node != "" && !fact.Finished(pod.GetPod()) {
			s.add(fact.Key{Kind: pb.Kind_KIND_NODE, Name: node}, during)
			s.addStay(stay{during, fact.KeyOf(pod), pod.Uid, node})
		}
	})
}
