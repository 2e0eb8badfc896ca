package watchers

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// lastSeenTTL outlasts the time between snapshots, which show every node again.
const lastSeenTTL = 24 * time.Hour

// newHeartbeatChecker returns nil unless the settings limit the age of heartbeats.
func newHeartbeatChecker(settings *pb.Settings) heartbeatChecker {
	limits := settings.GetReadiness().GetHeartbeatLimits()
	if len(limits) == 0 {
		return nil
	}
	return (&heartbeats{limits: limits, seen: map[string]lastSeen{}}).check
}

// heartbeats marks conditions as silent.
//
// A watch that has fallen behind shows old heartbeats of agents that are alive. So a
// condition is marked only when a fresh read finds its node still at the same resource
// version. A node that is seen for the first time is marked at once, or a restart of the
// watcher would untaint every silent node.
type heartbeats struct {
	limits map[string]*durationpb.Duration
	seen   map[string]lastSeen // by node UID
	pruned time.Time
}

type lastSeen struct {
	at      time.Time
	version string
	silent  []string // condition types
}

func (h *heartbeats) check(object runtime.Object, f *pb.Fact, now time.Time, latest bool) (again time.Time) {
	node, ok := object.(*corev1.Node)
	if !ok || f.GetNode() == nil {
		return time.Time{}
	}
	last, known := h.seen[f.Uid]
	next := lastSeen{at: now, version: f.ResourceVersion}
	for i, c := range f.GetNode().Conditions {
		limit, beat := h.limits[c.Type], node.Status.Conditions[i].LastHeartbeatTime
		if limit == nil || beat.IsZero() {
			continue
		}
		due := beat.Add(limit.AsDuration())
		c.Silent = !due.After(now) && (!known || latest && last.version == next.version || slices.Contains(last.silent, c.Type))
		if c.Silent {
			next.silent = append(next.silent, c.Type)
		} else if again.IsZero() || due.Before(again) {
			again = due
		}
	}
	h.seen[f.Uid] = next

	if now.Sub(h.pruned) > lastSeenTTL {
		maps.DeleteFunc(h.seen, func(_ string, s lastSeen) bool { return now.Sub(s.at) > lastSeenTTL })
		h.pruned = now
	}
	return again
}
