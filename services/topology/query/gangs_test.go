package query

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestListGangsPagesAcrossClusters(t *testing.T) {
	var pods []*pb.Fact
	for _, name := range []string{"a-b", "a", "b"} {
		pods = append(pods, &pb.Fact{
			Key: &pb.Key{Kind: pb.Kind_KIND_POD, Namespace: "ns", Name: name}, Uid: name,
			Body: &pb.Fact_Pod{Pod: &pb.Pod{SchedulingGates: []string{gate.Name}, Spec: &pb.PodSpec{}}},
		})
	}
	s := gangServer{Server: NewDetached([]*view.View{view.Of("east", pods, time.Now()), view.Of("west", pods, time.Now())})}
	want := []string{"east/a", "east/a-b", "east/b", "west/a", "west/a-b", "west/b"}
	for size := range uint32(5) {
		var got []string
		for req, more := (&pb.ListGangsRequest{PageSize: size}), true; more; more = req.PageToken != "" {
			reply, err := s.ListGangs(t.Context(), req)
			if err != nil {
				t.Fatal(err)
			}
			for _, g := range reply.Gangs {
				got = append(got, g.Cluster+"/"+g.Name)
			}
			req.PageToken = reply.NextPageToken
		}
		if !slices.Equal(got, want) {
			t.Errorf("in pages of %d: got %v, want %v", size, got, want)
		}
	}
	if _, err := s.ListGangs(t.Context(), &pb.ListGangsRequest{PageToken: "eA"}); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a token of the caller's own: %v", err)
	}
}
