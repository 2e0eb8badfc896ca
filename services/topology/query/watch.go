package query

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/store"
)

const (
	watchInterval     = 100 * time.Millisecond
	changesPerMessage = 500
)

// Watch reads the log from the database at the client's pace, so a slow client
// holds nothing but its place.
func (s topologyServer) Watch(req *pb.WatchRequest, stream pb.TopologyService_WatchServer) error {
	if err := s.live(); err != nil {
		return err
	}
	views, err := s.views(req.Cluster)
	if err != nil {
		return err
	}
	ctx := stream.Context()
	// A cluster that appears later is followed from its start.
	places := map[string]model.Position{}
	for _, v := range views {
		places[v.Cluster] = v.Position
	}
	if req.AfterRevision != nil {
		places[req.Cluster] = model.Position{Revision: *req.AfterRevision}
		if _, err := s.store.Read(ctx, req.Cluster, places[req.Cluster]); err != nil {
			return err
		}
	}
	if err := stream.SendHeader(nil); err != nil {
		return err
	}

	for {
		if views, err = s.views(req.Cluster); err != nil {
			return err
		}
		next := make(map[string]model.Position, len(views))
		for _, v := range views {
			at := places[v.Cluster]
			if at.Entry != v.Entry {
				if at, err = s.sendLog(ctx, v.Cluster, at, req.Kinds, stream.Send); err != nil && !errors.Is(err, store.ErrNoCluster) {
					return err
				}
			}
			next[v.Cluster] = at
		}
		places = next
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(watchInterval):
		}
	}
}

// sendLog sends the entries after a position, and returns the last one's.
func (s *Server) sendLog(ctx context.Context, cluster string, at model.Position, kinds []pb.Kind, send func(*pb.WatchResponse) error) (model.Position, error) {
	for {
		entries, err := s.store.ReadDetailed(ctx, cluster, at)
		for _, entry := range entries {
			for _, message := range watchMessages(entry, kinds) {
				if err := send(message); err != nil {
					return at, err
				}
			}
			at = entry.Position
		}
		if len(entries) < store.ReadLimit {
			return at, err
		}
	}
}

func watchMessages(entry store.Entry, kinds []pb.Kind) (messages []*pb.WatchResponse) {
	wanted := func(kind pb.Kind) bool { return len(kinds) == 0 || slices.Contains(kinds, kind) }
	current := func() *pb.WatchResponse {
		if n := len(messages); n == 0 || len(messages[n-1].Changes) == changesPerMessage {
			messages = append(messages, &pb.WatchResponse{
				Cluster: entry.Cluster, Revision: entry.Revision, Time: timestamppb.New(entry.Time), TraceId: telemetry.TraceID(entry.Traceparent),
			})
		}
		return messages[len(messages)-1]
	}
	for i, delta := range entry.Deltas {
		if key := fact.Target(delta); wanted(key.Kind) {
			message := current()
			message.Changes = append(message.Changes, fact.Describe(key, entry.Replaced[i], delta.GetPut()))
		}
	}
	for _, write := range entry.Writes {
		if wanted(write.Target.GetKind()) {
			message := current()
			message.Writes = append(message.Writes, write)
		}
	}
	return messages
}
