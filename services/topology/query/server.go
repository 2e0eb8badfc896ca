// Package query answers the RPCs of people and tools from views.
package query

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	estimatorpb "github.com/isoline-project/isoline/proto/karmada/estimator"
	"github.com/isoline-project/isoline/services/topology/follow"
	"github.com/isoline-project/isoline/services/topology/history"
	"github.com/isoline-project/isoline/services/topology/past"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

// Server holds what the services' handlers share.
type Server struct {
	tel telemetry.Telemetry
	// all returns every cluster's view, by name.
	all func() ([]*view.View, error)
	// These are nil when answering from dumps; see live.
	replica *follow.Replica
	store   *store.Store
	past    *past.States
	// readiness is set by Register.
	readiness *readinessMetrics
}

// NewLive returns a server that answers from a replica.
func NewLive(replica *follow.Replica, s *store.Store, states *past.States, tel telemetry.Telemetry) *Server {
	return &Server{tel: tel, all: replica.Views, replica: replica, store: s, past: states}
}

// NewDetached returns a server that answers from fixed views, given by name.
func NewDetached(views []*view.View) *Server {
	return &Server{tel: telemetry.Discard(), all: func() ([]*view.View, error) { return views, nil }}
}

// Register adds every service to r, and their metrics to the server's telemetry.
func (s *Server) Register(r grpc.ServiceRegistrar) {
	pb.RegisterTopologyServiceServer(r, topologyServer{Server: s})
	pb.RegisterClusterServiceServer(r, clusterServer{Server: s})
	pb.RegisterHistoryServiceServer(r, historyServer{Server: s})
	pb.RegisterSimulationServiceServer(r, simulationServer{Server: s})
	pb.RegisterReadinessServiceServer(r, readinessServer{Server: s})
	pb.RegisterPlacementServiceServer(r, placementServer{Server: s})
	s.registerPlans(r)
	pb.RegisterAuditServiceServer(r, auditServer{Server: s})
	pb.RegisterGangServiceServer(r, gangServer{Server: s})
	estimatorpb.RegisterEstimatorServer(r, estimatorServer{Server: s})
	s.readiness = newReadinessMetrics(s.all)
	s.tel.Metrics.MustRegister(collector{s}, s.readiness, &capacityMetrics{all: s.all})
}

// Observe takes note of an intent's outcome. The server must be registered.
func (s *Server) Observe(cluster string, intent *pb.Intent, outcome *pb.Outcome) {
	s.readiness.observe(cluster, intent, outcome)
}

type topologyServer struct {
	pb.UnimplementedTopologyServiceServer
	*Server
}

// views returns the named cluster's view, or all if the name is empty.
func (s *Server) views(cluster string) ([]*view.View, error) {
	all, err := s.all()
	if err != nil || cluster == "" {
		return all, err
	}
	var names []string
	for i, v := range all {
		if v.Cluster == cluster {
			return all[i : i+1], nil
		}
		names = append(names, v.Cluster)
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%w %q: no watcher has connected yet", store.ErrNoCluster, cluster)
	}
	return nil, fmt.Errorf("%w %q: there is %s", store.ErrNoCluster, cluster, plan.List(names))
}

// oneView returns that of the cluster that a request names, or else of the only one.
func (s *Server) oneView(cluster string) (*view.View, error) {
	views, err := s.views(cluster)
	if err != nil {
		return nil, err
	}
	if len(views) == 0 {
		return nil, status.Error(codes.InvalidArgument, "there is no cluster: no watcher has connected yet")
	}
	if len(views) > 1 {
		return nil, status.Errorf(codes.InvalidArgument, "name the cluster: there are %d", len(views))
	}
	return views[0], nil
}

// live fails if there is no database behind the server.
func (s *Server) live() error {
	if s.replica == nil {
		return status.Error(codes.FailedPrecondition, "this needs a running service, not a dump")
	}
	return nil
}

func invalid(prefix string, err error) error {
	return status.Error(codes.InvalidArgument, strings.ToValidUTF8(prefix+err.Error(), "?"))
}

// Status gives any handler's error its gRPC code.
func Status(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	code := codes.Unavailable // what is left comes from the database
	switch {
	case errors.Is(err, context.Canceled):
		code = codes.Canceled
	case errors.Is(err, context.DeadlineExceeded):
		code = codes.DeadlineExceeded
	case errors.Is(err, store.ErrNoCluster):
		code = codes.NotFound
	case errors.Is(err, store.ErrWrongCluster), errors.Is(err, store.ErrInUse):
		code = codes.FailedPrecondition
	case errors.Is(err, store.ErrLeaseLost), errors.Is(err, store.ErrConflict):
		code = codes.Aborted
	case errors.Is(err, store.ErrDiverged), errors.Is(err, store.ErrOutOfReach):
		code = codes.OutOfRange
	case errors.Is(err, past.ErrFull), errors.Is(err, store.ErrBusy), errors.Is(err, history.ErrTooWide), errors.Is(err, history.ErrTooManyPods):
		code = codes.ResourceExhausted
	}
	return status.Error(code, strings.ToValidUTF8(err.Error(), "?"))
}
