package query

import (
	"cmp"
	"context"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/history"
	"github.com/isoline-project/isoline/services/topology/store"
)

type simulationServer struct {
	pb.UnimplementedSimulationServiceServer
	*Server
}

func (s simulationServer) ExportJobs(ctx context.Context, req *pb.ExportJobsRequest) (reply *pb.ExportJobsResponse, err error) {
	if err := cmp.Or(s.live(), checkHistoryRequest(&pb.GetHistoryRequest{Since: req.Since, At: req.At})); err != nil {
		return nil, err
	}
	v, err := s.oneView(req.Cluster)
	if err != nil {
		return nil, err
	}
	err = s.store.Browse(ctx, v.Cluster, func(log *store.Log) (err error) {
		reply, err = history.ExportJobs(ctx, log, history.Query{Since: req.Since, At: req.At}, v.State)
		return err
	})
	return reply, err
}
