package gangs

import (
	"context"
	"time"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Reserve finds capacity for a gang, or renews the reservation that has its digest.
//
// Deprecated: Use [Request.ReserveIn].
func (r Request) Reserve(c placement.Cluster, gang *workload.Gang, digest []byte, ttl time.Duration) ([]*pb.Delta, *pb.ReserveResponse, error) {
	return r.ReserveIn(context.Background(), c.Snapshot(), gang, digest, ttl)
}
