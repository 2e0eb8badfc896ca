// Package topology is the topology service: it stores what watchers send, derives
// what each cluster should hold, directs writers and answers queries.
package topology

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/agents"
	"github.com/isoline-project/isoline/services/topology/follow"
	"github.com/isoline-project/isoline/services/topology/past"
	"github.com/isoline-project/isoline/services/topology/query"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/web"
)

const (
	healthInterval = 250 * time.Millisecond
	trimInterval   = time.Minute
)

// Config configures the service.
type Config struct {
	DatabaseURL string
	Transport   rpc.Transport
	// Retention is how long the log is kept.
	Retention time.Duration
	// PastStates is how many past states of clusters may be in memory; [past.DefaultLimit] if zero.
	PastStates int
}

// Service is one replica of the topology service.
type Service struct {
	config   Config
	tel      telemetry.Telemetry
	store    *store.Store
	replica  *follow.Replica
	past     *past.States
	server   *grpc.Server
	site     http.Handler
	health   *health.Server
	stopping chan struct{}
}

// New prepares a replica, which must then be run.
func New(ctx context.Context, config Config, tel telemetry.Telemetry) (*Service, error) {
	db, err := store.Open(ctx, config.DatabaseURL, tel.Tracing)
	if err != nil {
		return nil, err
	}
	s := &Service{
		config: config, tel: tel, store: db, replica: follow.NewReplica(db, tel),
		server: config.Transport.NewServer(tel, query.Status), health: health.NewServer(), stopping: make(chan struct{}),
	}
	s.past = past.New(db, cmp.Or(config.PastStates, past.DefaultLimit), tel)
	queries := query.NewLive(s.replica, db, s.past, tel)
	queries.Register(s.server)
	sessions := agents.NewServer(db, s.replica, tel, s.stopping)
	sessions.OnOutcome = queries.Observe
	pb.RegisterAgentServiceServer(s.server, sessions)
	healthpb.RegisterHealthServer(s.server, s.health)
	s.reportHealth(ctx)
	if s.site, err = web.New(s.server); err != nil {
		db.Close()
		return nil, err
	}
	return s, nil
}

// Site returns what the replica serves over HTTP.
func (s *Service) Site() http.Handler { return s.site }

// Run serves until ctx ends. It outlasts any outage of the database.
func (s *Service) Run(ctx context.Context, listener net.Listener, more ...net.Listener) error {
	defer s.store.Close()
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() {
		s.health.Shutdown()
		close(s.stopping)
	})
	every := func(interval time.Duration, task func(context.Context)) {
		group.Go(func() error {
			wait.JitterUntilWithContext(ctx, task, interval, 0.1, true)
			return nil
		})
	}
	every(healthInterval, s.reportHealth)
	every(min(trimInterval, s.config.Retention), s.trim)
	every(trimInterval, func(context.Context) { s.past.DropIdle(time.Now()) })
	group.Go(func() error {
		s.replica.Run(ctx)
		return nil
	})
	group.Go(func() error { return rpc.Serve(ctx, s.server, append(more, listener)...) })
	s.tel.Log.Info("serving", "address", listener.Addr())
	return group.Wait()
}

// Ready returns nil if the replica has loaded every cluster and can reach the database.
func (s *Service) Ready() error { return s.replica.Ready() }

func (s *Service) reportHealth(context.Context) {
	status := healthpb.HealthCheckResponse_SERVING
	if s.Ready() != nil {
		status = healthpb.HealthCheckResponse_NOT_SERVING
	}
	s.health.SetServingStatus("", status)
	for name := range s.server.GetServiceInfo() {
		s.health.SetServingStatus(name, status)
	}
}

func (s *Service) trim(ctx context.Context) {
	views, _ := s.replica.Views() // none while loading
	for _, v := range views {
		if err := s.store.Trim(ctx, v.Cluster, s.config.Retention); err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrNoCluster) {
			s.tel.Log.Warn("the log was not trimmed", "error", err)
		}
	}
}
