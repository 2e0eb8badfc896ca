package watchers

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestHeartbeatLimit(t *testing.T) {
	minute := func(n int64) time.Time { return time.Unix(1e9+60*n, 0) }
	limit := durationpb.New(10 * time.Minute)
	check := newHeartbeatChecker(&pb.Settings{Readiness: &pb.ReadinessSettings{
		HeartbeatLimits: map[string]*durationpb.Duration{"Driver": limit, "NeverBeat": limit},
	}})
	for _, step := range []struct {
		what, version string
		beat, now     int64
		silent        bool
	}{
		{"old at first sight", "1", 0, 30, true},
		{"another change to the node", "2", 0, 31, true},
		{"the agent is back", "3", 32, 32, false},
		{"a late event with the same heartbeat", "4", 32, 60, false},
		{"a late event with the next", "5", 37, 60, false},
		{"the watch has caught up", "6", 57, 60, false},
		{"read again when due", "6", 57, 67, true},
	} {
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "a", ResourceVersion: step.version},
			Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
				{Type: "Unlimited", LastHeartbeatTime: metav1.NewTime(minute(0))},
				{Type: "NeverBeat"},
				{Type: "Driver", LastHeartbeatTime: metav1.NewTime(minute(step.beat))},
			}},
		}
		f := kinds.ByID(pb.Kind_KIND_NODE).Normalize(node)
		again, want := check(node, f, minute(step.now), true), minute(step.beat+10)
		if step.silent {
			want = time.Time{}
		}
		if c := f.GetNode().Conditions; c[0].Silent || c[1].Silent || c[2].Silent != step.silent || !again.Equal(want) {
			t.Errorf("%s: the conditions are %v, to be read again at %s", step.what, c, again)
		}
	}
}

func TestAListAtAPastVersionSilencesNoCondition(t *testing.T) {
	beat := time.Unix(1000, 0)
	check := (&heartbeats{limits: map[string]*durationpb.Duration{"Driver": durationpb.New(time.Minute)}, seen: map[string]lastSeen{}}).check
	node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: "Driver", LastHeartbeatTime: metav1.NewTime(beat)}}}}
	silent := func(now time.Time, latest bool) bool {
		f := &pb.Fact{Uid: "u", ResourceVersion: "1", Body: &pb.Fact_Node{Node: &pb.Node{Conditions: []*pb.NodeCondition{{Type: "Driver"}}}}}
		check(node, f, now, latest)
		return f.GetNode().Conditions[0].Silent
	}
	if late := beat.Add(time.Hour); silent(beat, true) || silent(late, false) || !silent(late, true) {
		t.Error("want the condition silent only after a read of the latest version")
	}
}
