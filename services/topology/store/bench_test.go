package store_test

import (
	"fmt"
	"testing"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
)

// BenchmarkCommit shows what a batch costs apart from the deltas in it.
func BenchmarkCommit(b *testing.B) {
	const nodes = 5000
	s := open(b, pgtest.NewServer(b).URL())
	must(b, s.Migrate(b.Context()))
	grant, err := s.Acquire(b.Context(), store.Watcher, &pb.Hello{Cluster: "c", ClusterUid: "uid", Instance: "w"})
	must(b, err)

	var sent int
	cursor := &pb.Cursor{Run: "run"}
	commit := func(b *testing.B, n int) {
		cursor.Sequence++
		c := store.Commit{Cluster: "c", Lease: grant.Lease, Cursor: cursor}
		for range n {
			sent++
			c.Deltas = append(c.Deltas, fact.Put(&pb.Fact{
				Key:    &pb.Key{Kind: pb.Kind_KIND_NODE, Name: fmt.Sprint("n", sent%nodes)},
				Labels: map[string]string{"change": fmt.Sprint(sent)},
				Body:   &pb.Fact_Node{Node: &pb.Node{Allocatable: map[string]int64{"cpu": 64_000, "pods": 110}}},
			}))
		}
		entries, err := s.Commit(b.Context(), c)
		must(b, err)
		if len(entries[0].Deltas) != n {
			b.Fatalf("%d of %d deltas were stored", len(entries[0].Deltas), n)
		}
	}
	commit(b, nodes)
	for _, n := range []int{1, 10, 1000} {
		b.Run(fmt.Sprintf("facts=%d/deltas=%d", nodes, n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				commit(b, n)
			}
		})
	}
}
