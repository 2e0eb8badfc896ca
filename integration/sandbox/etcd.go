package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/isoline-project/isoline/internal/child"
)

func (s *Sandbox) startEtcd(ctx context.Context) (err error) {
	clients := []url.URL{{Scheme: "http", Host: child.Loopback(s.etcdPort)}}
	peers := []url.URL{{Scheme: "http", Host: child.Loopback(s.peerPort)}}
	config := embed.NewConfig()
	config.Dir = s.path("etcd")
	config.ListenClientUrls, config.AdvertiseClientUrls = clients, clients
	config.ListenPeerUrls, config.AdvertisePeerUrls = peers, peers
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.UnsafeNoFsync = !s.opts.Durable
	config.TickMs = 10 // The lone member elects itself sooner.
	config.ElectionMs = 100
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	if s.etcd, err = embed.StartEtcd(config); err != nil {
		return fmt.Errorf("start etcd: %w", err)
	}
	select {
	case <-s.etcd.Server.ReadyNotify():
		return nil
	case err := <-s.etcd.Err():
		return fmt.Errorf("start etcd: %w", err)
	case <-ctx.Done():
		return fmt.Errorf("start etcd: %w", ctx.Err())
	}
}

func (s *Sandbox) stopEtcd() {
	if s.etcd != nil {
		s.etcd.Close()
		s.etcd = nil
	}
}

// Compact discards all history: a watch from any version seen so far gets 410 Gone. It
// restarts the API server, whose cache would otherwise go on serving that history.
func (s *Sandbox) Compact(ctx context.Context) error {
	s.StopAPIServer()
	var revision int64
	for range 2 { // A watch from version N needs revision N+1, so pass that too.
		put, err := s.etcd.Server.Put(ctx, &etcdserverpb.PutRequest{Key: []byte("/sandbox/compacted")})
		if err != nil {
			return fmt.Errorf("compact etcd: %w", err)
		}
		revision = put.Header.Revision
	}
	if _, err := s.etcd.Server.Compact(ctx, &etcdserverpb.CompactionRequest{Revision: revision, Physical: true}); err != nil {
		return fmt.Errorf("compact etcd: %w", err)
	}
	return s.StartAPIServer(ctx)
}

// Backup is etcd's data at one moment. It lasts as long as its sandbox.
type Backup struct {
	// Revision is etcd's revision in it.
	Revision int64
	dir      string
}

// Save backs etcd up. It restarts the control plane.
func (s *Sandbox) Save(ctx context.Context) (b Backup, err error) {
	if b.dir, err = os.MkdirTemp(s.dir, "backup-"); err != nil {
		return b, err
	}
	s.StopAPIServer()
	b.Revision = s.Revision()
	return b, s.whileDown(ctx, func() error { return os.CopyFS(b.dir, os.DirFS(s.path("etcd"))) })
}

// Restore takes objects and resource versions back to a backup, as a restore of etcd with
// no revision bump does. It restarts the control plane.
func (s *Sandbox) Restore(ctx context.Context, b Backup) error {
	if b.dir == "" {
		return errors.New("restore etcd: the backup did not come from Save")
	}
	return s.whileDown(ctx, func() error {
		return errors.Join(os.RemoveAll(s.path("etcd")), os.CopyFS(s.path("etcd"), os.DirFS(b.dir)))
	})
}

func (s *Sandbox) whileDown(ctx context.Context, do func() error) error {
	s.stopComponents()
	s.StopAPIServer()
	s.stopEtcd()
	if err := do(); err != nil {
		return err
	}
	if err := s.startEtcd(ctx); err != nil {
		return err
	}
	if err := s.StartAPIServer(ctx); err != nil {
		return err
	}
	return s.startComponents(ctx)
}
