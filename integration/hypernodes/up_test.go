package hypernodes_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// fromFile answers queries from a dump.
type fromFile struct {
	t    *testing.T
	path string
}

func (f fromFile) Query(args ...string) harness.Result {
	return harness.Run(f.t, append(args, "--from", "sandbox="+f.path)...)
}

func TestUpKeepsItsDataAndAgreesWithADump(t *testing.T) {
	c := newCluster(t, withCRD)
	harness.Must(t, c.CreateNodes(t.Context(), sandbox.Fleet{Blocks: 2, RacksPerBlock: 3, NodesPerRack: 50}.Nodes()...)) // more than a page
	harness.Must(t, c.CreatePods(t.Context(), sandbox.Pod("train", "b1-r2-n3", 5)))
	up := harness.Start(t, harness.Command{Args: []string{"up", "--kubeconfig", c.Kubeconfig, "--data-dir", t.TempDir(), "--write", "all"}})
	up.WaitReady()
	settled(t, up)
	shows(t, up, "tree", "Cluster sandbox", "395/400", "2395/2400")

	var dump bytes.Buffer
	for _, resource := range []schema.GroupVersionResource{{Version: "v1", Resource: "nodes"}, {Version: "v1", Resource: "pods"}, sandbox.HyperNodes} {
		list, err := c.Dynamic.Resource(resource).List(t.Context(), metav1.ListOptions{})
		harness.Must(t, err)
		data, err := list.MarshalJSON()
		harness.Must(t, err)
		dump.Write(data)
	}
	file := fromFile{t, filepath.Join(t.TempDir(), "dump.json")}
	harness.Must(t, os.WriteFile(file.path, dump.Bytes(), 0o600))
	answers := func(q querier) (*pb.GetTreeResponse, *pb.ListNodesResponse) {
		tree, err := ask(q, &pb.GetTreeResponse{}, "tree")
		harness.Must(t, err)
		nodes, err := ask(q, &pb.ListNodesResponse{}, "nodes")
		harness.Must(t, err)
		harness.Must(t, q.Query("diff").Err())
		return tree, nodes
	}
	liveTree, liveNodes := answers(up)
	dumpTree, dumpNodes := answers(file)
	options := []cmp.Option{protocmp.Transform(), protocmp.IgnoreFields(&pb.Basis{}, "revision", "time")}
	if diff := cmp.Diff(liveTree, dumpTree, options...) + cmp.Diff(liveNodes, dumpNodes, options...); diff != "" || len(liveNodes.Nodes) != 300 {
		t.Errorf("%d nodes; the dump's answers differ: %s", len(liveNodes.Nodes), diff)
	}

	// With the API server gone, only the database can know the tree.
	up.Stop()
	c.StopAPIServer()
	up.Restart()
	shows(t, up, "tree", "STALE", "395/400", "2395/2400")
}
