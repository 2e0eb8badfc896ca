package query

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestReadinessPagesCrossClusters(t *testing.T) {
	node := func(name string, taints ...*pb.Taint) *pb.Fact {
		return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name}, Body: &pb.Fact_Node{Node: &pb.Node{Taints: taints}}}
	}
	held := &pb.Taint{Key: "readiness.k8s.io/gpu", Effect: "NoSchedule"}
	facts := []*pb.Fact{
		node("a", held), node("b"), node("c", held), node("d", held),
		{Key: &pb.Key{Kind: pb.Kind_KIND_NODE_READINESS_RULE, Name: "r"}, Malformed: "cannot be read"},
	}
	server := readinessServer{Server: NewDetached([]*view.View{view.Of("east", facts, time.Now()), view.Of("west", facts, time.Now())})}

	for _, test := range []struct {
		req  *pb.GetReadinessRequest
		want []string
	}{
		{&pb.GetReadinessRequest{PageSize: 2}, []string{"east rule", "west rule", "east a", "east c", "east d", "west a", "west c", "west d"}},
		{&pb.GetReadinessRequest{PageSize: 3, Cluster: "west", AllNodes: true}, []string{"west rule", "west a", "west b", "west c", "west d"}},
		{&pb.GetReadinessRequest{Node: "b"}, []string{"east b", "west b"}},
	} {
		var got []string
		for more := true; more; more = test.req.PageToken != "" {
			reply, err := server.GetReadiness(t.Context(), test.req)
			if err != nil || test.req.PageSize > 0 && len(reply.Nodes) > int(test.req.PageSize) {
				t.Fatalf("%v: got %v, %v", test.req, reply, err)
			}
			for _, r := range reply.Rules {
				got = append(got, r.Cluster+" rule")
			}
			for _, n := range reply.Nodes {
				got = append(got, n.Cluster+" "+n.Name)
			}
			test.req.PageToken = reply.NextPageToken
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%v: got %q, want %q", test.req, got, test.want)
		}
	}

	if _, err := server.GetReadiness(t.Context(), &pb.GetReadinessRequest{PageToken: "?"}); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a bad token gave %v", err)
	}
}
