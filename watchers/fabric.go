package watchers

import (
	"context"
	"fmt"
	"log/slog"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/kube"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// startFabrics starts the polled sources. It returns a function that one goroutine
// must call with each version of Volcano's ConfigMap.
func (r *run) startFabrics() (configureUFM func(runtime.Object)) {
	entries := make(chan ufmEntry, 1)
	r.sources.Go(func() error {
		r.followSlurm(r.running, r.newFabricFeed(fact.Slurm))
		return nil
	})
	r.sources.Go(func() error {
		r.followUFM(r.running, r.newFabricFeed(fact.UFM), entries)
		return nil
	})
	return func(object runtime.Object) {
		if entry, readable := readUFMEntry(object); readable {
			select {
			case <-entries: // only the latest counts
			default:
			}
			entries <- entry
		}
	}
}

// fabricFeed sends one source's facts; see [pb.Fabric]. It is for one goroutine.
type fabricFeed struct {
	feed   *feed
	source fact.FabricSource
	log    *slog.Logger
	// healthy is true once the service is known to have no fault recorded.
	healthy bool
}

func (r *run) newFabricFeed(source fact.FabricSource) *fabricFeed {
	feed := newFeed(r.queue, pb.Kind_KIND_FABRIC)
	feed.digests = map[uint64]uint64{}
	return &fabricFeed{feed: feed, source: source, log: r.tel.Log.With("source", string(source))}
}

// report sends the outcome of one reading, and reports whether it was good. A bad one leaves the tree alone.
func (f *fabricFeed) report(ctx context.Context, tree *pb.Fabric, err error) bool {
	if err == nil && proto.Size(f.source.Tree(tree)) > maxFactBytes {
		err = fmt.Errorf("its names take more than the limit of %d MiB", maxFactBytes>>20)
	}
	if ctx.Err() != nil {
		return false
	}
	if err != nil {
		if f.healthy = false; f.feed.put(ctx, f.source.Fault(err.Error())) {
			f.log.Warn("cannot read the fabric", "error", err)
		}
		return false
	}
	if f.feed.put(ctx, f.source.Tree(tree)) || !f.healthy {
		f.log.Info("read the fabric", "domains", len(tree.Domains))
	}
	f.clearFault(ctx)
	return true
}

// stop says that the source is off.
func (f *fabricFeed) stop(ctx context.Context) {
	f.feed.remove(ctx, f.source.Key().Proto())
	f.clearFault(ctx)
}

func (f *fabricFeed) clearFault(ctx context.Context) {
	if !f.healthy {
		f.feed.remove(ctx, f.source.FaultKey().Proto())
		f.healthy = true
	}
}

// getCore reads one object of the core API group that is not a watched kind.
func getCore[T runtime.Object](ctx context.Context, client *kube.Client, resource string, name types.NamespacedName) (object T, err error) {
	objects, err := client.Resource(&kinds.Kind{GVK: corev1.SchemeGroupVersion.WithKind(""), Resource: resource})
	if err != nil {
		return object, err
	}
	got, err := objects.Get(ctx, name.Namespace, name.Name)
	if err != nil {
		return object, err
	}
	object, ok := got.(T)
	if !ok {
		return object, fmt.Errorf("the API server sent a %T", got)
	}
	return object, nil
}
