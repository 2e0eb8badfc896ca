package hypernodes_test

import (
	"testing"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func topologyObject(kind pb.Kind, name string, keys ...string) *pb.Fact {
	body := &pb.TopologyLevels{}
	for _, key := range keys {
		body.Levels = append(body.Levels, &pb.TopologyLevel{NodeLabel: key})
	}
	return &pb.Fact{Key: &pb.Key{Kind: kind, Name: name}, Body: &pb.Fact_TopologyLevels{TopologyLevels: body}}
}

func TestTopologiesGiveATreeAndNoHyperNode(t *testing.T) {
	const kueue, kai = pb.Kind_KIND_KUEUE_TOPOLOGY, pb.Kind_KIND_KAI_TOPOLOGY
	w := newWorld(levelsFlag(), node("a", "block=b", "rack=r1"), node("b", "block=b", "rack=r2"), node("c", "block=d", "tray=t"))
	w.settle(t)
	wantLines(t, "the tree without them", outline(w.view().Tree()))

	w.put(topologyObject(kueue, "gpus", "block", "rack", "kubernetes.io/hostname"), topologyObject(kai, "same", "block", "rack"),
		topologyObject(kai, "part", "rack"), topologyObject(kai, "unused", "zone", "block", "rack"))
	wantLines(t, "writes", w.settle(t))
	wantLines(t, "the tree", outline(w.view().Tree()), "b t2 2", "b/r1 t1 1", "b/r2 t1 1")

	w.put(topologyObject(kueue, "trays", "block", "tray"))
	wantLines(t, "writes for a second one", w.settle(t))
	wantLines(t, "the tree of two", outline(w.view().Tree()), "b t2 2", "b/r1 t1 1", "b/r2 t1 1", "d t2 1", "d/t t1 1")

	w.put(node("c", "block=b", "tray=t"))
	w.settle(t)
	if roots := w.view().Tree().Roots; len(roots) != 2 || roots[0] == roots[1] {
		t.Errorf("two Topologies share a domain: %q", outline(w.view().Tree()))
	}

	w.put(levelsFlag("block"))
	w.settle(t)
	wantLines(t, "the tree with --levels", outline(w.view().Tree()), "b t1 3")
	wantLines(t, "problems", problems(w.view()))
}
