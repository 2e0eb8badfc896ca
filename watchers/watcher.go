// Package watchers streams one cluster's facts to the topology service.
//
// A watcher has no disk and keeps no objects: only a digest for each, to drop
// updates that change no fact.
package watchers

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/kube"
	"github.com/isoline-project/isoline/internal/session"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Config configures a watcher.
type Config struct {
	session.Config
	REST     *rest.Config
	Settings *pb.Settings
	// VolcanoConfig names Volcano's ConfigMap.
	VolcanoConfig types.NamespacedName
	// RelistInterval is the time between the lists that run beside each watch.
	RelistInterval time.Duration
}

// Watcher watches one cluster.
type Watcher struct {
	config    Config
	tel       telemetry.Telemetry
	client    *kube.Client
	resources []*kube.Resource
	agent     *session.Agent[pb.IngestRequest, pb.IngestResponse]

	events, snapshots *prometheus.CounterVec

	// uid is the cluster that this process first reached. It never follows another.
	uid string
	// run is the current pass from snapshots on; it may outlive a session.
	run    *run
	listed atomic.Bool
	// acceptsResumption is false for a service so old that every interruption needs a new list.
	acceptsResumption atomic.Bool
}

type ingestSession = session.Session[pb.IngestRequest, pb.IngestResponse]

// New prepares a watcher, and makes no request.
func New(config Config, tel telemetry.Telemetry) (*Watcher, error) {
	tel = tel.ForCluster(config.Cluster)
	client, err := kube.NewClient(config.REST, "watcher")
	if err != nil {
		return nil, err
	}
	w := &Watcher{
		config: config, tel: tel, client: client,
		events: tel.Factory().NewCounterVec(prometheus.CounterOpts{
			Name: "isoline_watcher_events_total", Help: "Watch events, by whether they were sent or changed nothing that Isoline uses.",
		}, []string{"kind", "fate"}),
		snapshots: tel.Factory().NewCounterVec(prometheus.CounterOpts{
			Name: "isoline_watcher_snapshots_total", Help: "Complete listings of a kind.",
		}, []string{"kind"}),
	}
	for _, kind := range kinds.All {
		resource, err := client.Resource(kind)
		if err != nil {
			return nil, err
		}
		w.resources = append(w.resources, resource)
	}
	w.agent = &session.Agent[pb.IngestRequest, pb.IngestResponse]{
		Config: config.Config, Log: tel.Log,
		Open: pb.AgentServiceClient.Ingest, Hello: w.hello, Serve: w.serve, Lease: w.lease,
		Heartbeat: func(h *pb.Heartbeat) *pb.IngestRequest {
			return &pb.IngestRequest{Message: &pb.IngestRequest_Heartbeat{Heartbeat: h}}
		},
	}
	return w, nil
}

// Run watches until ctx ends. It returns an error only if the service refuses it,
// or the kubeconfig comes to lead to another cluster.
func (w *Watcher) Run(ctx context.Context) error {
	defer func() { w.run.stop() }()
	return w.agent.Run(ctx)
}

// Ready returns nil for a standby, and for an active watcher once the service has
// each kind's snapshot or the reason why there is none.
func (w *Watcher) Ready() error {
	switch state := w.agent.State(); {
	case state == session.Disconnected:
		return errors.New("the watcher has no session with the topology service")
	case state == session.Active && !w.listed.Load():
		return errors.New("the watcher is still listing")
	}
	return nil
}

func (w *Watcher) hello(ctx context.Context, hello *pb.Hello) (*pb.IngestRequest, error) {
	if w.uid == "" {
		uid, err := w.client.ClusterUID(ctx)
		if err != nil {
			return nil, err
		}
		w.uid = uid
	}
	hello.ClusterUid, hello.Resume = w.uid, w.run.cursor()
	return &pb.IngestRequest{Message: &pb.IngestRequest_Hello{Hello: hello}}, nil
}

func (w *Watcher) lease(message *pb.IngestResponse) *pb.Lease {
	if message.GetLease().GetWelcome() != nil {
		w.acceptsResumption.Store(message.AcceptsResumption)
	}
	return message.GetLease()
}

var errOtherCluster = errors.New("the kubeconfig now leads to another cluster")

// verify checks that the API server is still the one that the session was opened for.
func (w *Watcher) verify(ctx context.Context) error {
	uid, err := w.client.ClusterUID(ctx)
	if err == nil && uid != w.uid {
		return fmt.Errorf("%w: its kube-system UID is %s, not %s", errOtherCluster, uid, w.uid)
	}
	return err
}

func (w *Watcher) serve(ctx context.Context, s *ingestSession) error {
	if !s.Resumed {
		w.run.stop()
		w.listed.Store(false)
		w.run = w.start(context.WithoutCancel(ctx))
	}
	return w.run.sendBatches(ctx, s)
}
