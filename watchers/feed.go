package watchers

import (
	"context"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// maxFactBytes keeps a batch within the service's limit on a message. The API
// server stores no object that comes near it.
const maxFactBytes = 4 << 20

// feed queues the items of one kind for the stream. It is for one goroutine.
type feed struct {
	queue    *queue
	kind     pb.Kind
	snapshot uint64
	// digests holds what was last sent for each object, by a hash of its key. A digest
	// covers the key too, so two keys that collide cost only a needless send.
	digests map[uint64]uint64
	// interruption is the cause last reported, while the kind is retrying.
	interruption string
}

func newFeed(q *queue, kind pb.Kind) *feed { return &feed{queue: q, kind: kind} }

func digestKey(key *pb.Key) uint64 { return xxhash.Sum64String(key.Namespace + "/" + key.Name) }

// begin opens a snapshot, in which every fact is sent. One in the background leaves the kind's freshness as it is.
func (f *feed) begin(ctx context.Context, background bool) {
	f.snapshot++
	f.digests = make(map[uint64]uint64, len(f.digests))
	if !background {
		f.interruption = ""
	}
	f.queue.push(ctx, &pb.Item{Item: &pb.Item_SnapshotBegin{SnapshotBegin: &pb.SnapshotBegin{Kind: f.kind, Id: f.snapshot, Background: background}}}, 0)
}

func (f *feed) end(ctx context.Context, absent bool) {
	f.queue.push(ctx, &pb.Item{Item: &pb.Item_SnapshotEnd{SnapshotEnd: &pb.SnapshotEnd{Kind: f.kind, Id: f.snapshot, Absent: absent}}}, 0)
}

// replace sends a whole snapshot.
func (f *feed) replace(ctx context.Context, facts ...*pb.Fact) {
	f.begin(ctx, false)
	for _, each := range facts {
		f.put(ctx, each)
	}
	f.end(ctx, false)
}

// put sends a fact, and reports whether it differs from the one sent before.
func (f *feed) put(ctx context.Context, next *pb.Fact) bool {
	wire, digest, err := fact.Encode(next)
	if err == nil && len(wire) > maxFactBytes {
		err = fmt.Errorf("the fields that Isoline reads take %d bytes, more than the limit of %d", len(wire), maxFactBytes)
	}
	if err != nil {
		return f.put(ctx, &pb.Fact{Key: next.Key, Uid: next.Uid, Malformed: err.Error()})
	}
	key := digestKey(next.Key)
	if sent, ok := f.digests[key]; ok && sent == digest {
		return false
	}
	f.digests[key] = digest
	f.queue.push(ctx, &pb.Item{Item: &pb.Item_Delta{Delta: fact.Put(next)}}, len(wire))
	return true
}

func (f *feed) remove(ctx context.Context, key *pb.Key) {
	delete(f.digests, digestKey(key))
	f.queue.push(ctx, &pb.Item{Item: &pb.Item_Delta{Delta: fact.Remove(fact.FromProto(key))}}, len(key.Namespace)+len(key.Name))
}

// interrupt says that the kind is no longer fresh, and reports whether the cause is new.
func (f *feed) interrupt(ctx context.Context, cause error, resumable bool) bool {
	text := fact.Text(cause.Error())
	if text == f.interruption {
		return false
	}
	f.interruption = text
	f.queue.push(ctx, &pb.Item{Item: &pb.Item_Interruption{Interruption: &pb.Interruption{Kind: f.kind, Error: text, Resumable: resumable}}}, len(text))
	return true
}

// resume says that a resumable interruption is over, if there is one.
func (f *feed) resume(ctx context.Context) {
	if f.interruption != "" {
		f.interruption = ""
		f.queue.push(ctx, &pb.Item{Item: &pb.Item_Resumption{Resumption: &pb.Resumption{Kind: f.kind}}}, 0)
	}
}
