package query

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

// sites returns a cluster of two racks for each value of its namespace's default level.
func sites(levels ...string) (views []*view.View) {
	for i, level := range levels {
		name := fmt.Sprintf("site-%02d", i)
		namespace := gatedNamespace(name, map[string]string{"isoline.dev/default-required-level": level})
		views = append(views, view.Of(name, append(gpuNodes(32), namespace), time.Now()))
	}
	return views
}

func TestAllClustersAnswerAsEachDoesAlone(t *testing.T) {
	const rack = "fabric.topograph.run/tier-0" // too small for the job
	levels := []string{rack, rack, "", "", rack, "", "", "", rack, rack, "", rack}
	client, manifest := callable(t, sites(levels...)...), wholeNodeJob(20)
	placed, errPlace := client.Place(t.Context(), &pb.PlaceRequest{Manifest: manifest})
	counted, errCapacity := client.Capacity(t.Context(), &pb.CapacityRequest{Manifest: manifest})
	if errPlace != nil || errCapacity != nil {
		t.Fatal(errPlace, errCapacity)
	}
	if placed.Cluster != "site-02" || len(placed.Pods) != 20 || counted.GetGangs() != 6 {
		t.Errorf("%d pods go to %q, and %d copies fit; want 20 on the first cluster that holds them, and 6", len(placed.Pods), placed.Cluster, counted.GetGangs())
	}
	for i, level := range levels {
		alone, err := client.Place(t.Context(), &pb.PlaceRequest{Manifest: manifest, Cluster: fmt.Sprintf("site-%02d", i)})
		if err != nil || alone.GetPlaced() != (level == "") {
			t.Fatal(alone, err)
		}
		if diff := cmp.Diff(alone.Clusters[0], placed.Clusters[i], protocmp.Transform()); diff != "" {
			t.Errorf("cluster %d (-alone +with the others):\n%s", i, diff)
		}
	}
}

func TestPlaceGivesTheFirstError(t *testing.T) {
	for name, c := range map[string]struct {
		views   []*view.View
		request *pb.PlaceRequest
		want    string
	}{
		"of several clusters":     {sites("", "", "", "first!", "second!", ""), &pb.PlaceRequest{Manifest: wholeNodeJob(2)}, `"first!" is not a label key`},
		"with no cluster":         {nil, &pb.PlaceRequest{Manifest: wholeNodeJob(-1)}, "-1 is negative"},
		"with an unknown cluster": {sites(""), &pb.PlaceRequest{Manifest: wholeNodeJob(-1), Cluster: "other"}, "-1 is negative"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := callable(t, c.views...).Place(t.Context(), c.request)
			if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %s", err, c.want)
			}
		})
	}
}

func TestAPanicInOneClusterEndsOnlyTheCall(t *testing.T) {
	views := sites("", "", "", "", "", "")
	for _, v := range views[2:] {
		v.Tree = nil
	}
	client := callable(t, views...)
	if _, err := client.Place(t.Context(), &pb.PlaceRequest{Manifest: wholeNodeJob(2)}); status.Code(err) != codes.Internal {
		t.Errorf("got %v, want an internal error", err)
	}
	if reply, err := client.Place(t.Context(), &pb.PlaceRequest{Manifest: wholeNodeJob(2), Cluster: "site-00"}); !reply.GetPlaced() {
		t.Errorf("the next call gives %v, %v", reply, err)
	}
}
