package topology_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/trace/noop"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/await"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
)

func (r replica) status(t *testing.T, cluster string) *pb.ClusterStatus {
	t.Helper()
	reply, err := r.GetStatus(r.ctx, &pb.GetStatusRequest{Cluster: cluster})
	must(t, err)
	return reply.Clusters[0]
}

func TestAClusterThatFailsToLoadHarmsOnlyItself(t *testing.T) {
	url := pgtest.URL(t)
	t.Run("before the restart", func(t *testing.T) {
		r := startReplica(t, url)
		for _, cluster := range []string{"bad", "good"} {
			watcher := r.open(t, cluster)
			must(t, watcher.send(put("a", "1")))
			watcher.close(t)
		}
	})
	pgtest.Execute(t, url, `UPDATE facts SET fact = '\xff' WHERE cluster_id = (SELECT id FROM clusters WHERE name = 'bad')`)

	r := startReplica(t, url)
	must(t, r.open(t, "good").send(put("b", "2")))
	eventually(t, []string{"a=1", "b=2"}, r.nodes("good"))
	if s := r.status(t, "bad"); !strings.Contains(s.Basis.StaleReason, "fails to load") || s.ProblemCount != 1 {
		t.Errorf("the status is %v", s)
	}

	_, err := pb.NewClusterServiceClient(r.conn).ForgetCluster(t.Context(), &pb.ForgetClusterRequest{Cluster: "bad"})
	must(t, err)
	must(t, r.open(t, "bad").send(put("c", "3")))
	eventually(t, []string{"c=3"}, r.nodes("bad"))
}

func TestAPauseWinsAgainstABusyDecider(t *testing.T) {
	url := pgtest.URL(t)
	r := startReplica(t, url)
	must(t, r.open(t, "c").send(put("a", "1")))
	eventually(t, []string{"a=1"}, r.nodes("c"))

	// Other replicas decide without a break, so this one's view is always behind.
	other, err := store.Open(t.Context(), url, noop.NewTracerProvider())
	must(t, err)
	defer other.Close()
	var deciders sync.WaitGroup
	defer deciders.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for range 3 {
		deciders.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				_, _ = other.Commit(ctx, store.Commit{Cluster: "c", Imposed: true, Deltas: []*pb.Delta{
					fact.Put(&pb.Fact{Key: &pb.Key{Kind: nodeKind, Name: "a"}, Labels: map[string]string{"rack": fmt.Sprint(i)}}),
				}})
			}
		})
	}
	await.True(t, "decisions", func() bool { return r.status(t, "c").Basis.Revision > 20 })

	operator := pb.NewClusterServiceClient(r.conn)
	for range 5 {
		_, err := operator.PauseCluster(t.Context(), &pb.PauseClusterRequest{Cluster: "c"})
		if must(t, err); !r.status(t, "c").Paused {
			t.Fatal("the pause does not show")
		}
		_, err = operator.ResumeCluster(t.Context(), &pb.ResumeClusterRequest{Cluster: "c"})
		if must(t, err); r.status(t, "c").Paused {
			t.Fatal("the cluster is still paused")
		}
	}
}
