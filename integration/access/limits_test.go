package access

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/access"
	"github.com/isoline-project/isoline/internal/rpc"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

func TestLimitsHaveTheirCodes(t *testing.T) {
	t.Parallel()
	service := startService(t)
	conn := dial(t, service, access.Files{})
	place := func(size int) error {
		_, err := pb.NewPlacementServiceClient(conn).Place(t.Context(), &pb.PlaceRequest{Manifest: strings.Repeat("#", size)})
		return err
	}
	_, page := pb.NewTopologyServiceClient(conn).ListNodes(t.Context(), &pb.ListNodesRequest{PageSize: 2001})

	watching, stop := context.WithCancel(t.Context())
	defer stop()
	watch := func(ctx context.Context, client pb.TopologyServiceClient) error {
		stream, err := client.Watch(ctx, &pb.WatchRequest{})
		if err == nil {
			if header, _ := stream.Header(); header == nil {
				_, err = stream.Recv()
			}
		}
		return err
	}
	crowd := pb.NewTopologyServiceClient(dial(t, service, access.Files{}))
	for range 256 {
		harness.Must(t, watch(watching, crowd))
	}

	for _, c := range []struct {
		err  error
		code codes.Code
		says string
	}{
		{place(rpc.MaxRequestBytes + 1), codes.ResourceExhausted, fmt.Sprint(rpc.MaxRequestBytes)},
		{place(workload.MaxManifestBytes + 1), codes.InvalidArgument, "3 MiB"},
		{page, codes.InvalidArgument, "2000"},
		{watch(t.Context(), pb.NewTopologyServiceClient(conn)), codes.ResourceExhausted, "256 streams"},
	} {
		if status.Code(c.err) != c.code || !strings.Contains(c.err.Error(), c.says) {
			t.Errorf("got %v, want %s that says %q", c.err, c.code, c.says)
		}
	}
	harness.Must(t, service.Query("status").Err())
	stop()
	harness.Eventually(t, func() error { return watch(t.Context(), pb.NewTopologyServiceClient(conn)) })
}
