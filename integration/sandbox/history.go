package sandbox

import (
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// Change is one object stored in etcd or removed from it.
type Change struct {
	Revision int64
	// Key reads like "pods/default/train" or "topology.volcano.sh/hypernodes/rack-1".
	Key string
	// value is nil for a removal.
	value []byte
}

// Object returns a built-in kind typed, any other unstructured, and nil for a removal.
// It has no resource version.
func (c Change) Object() (runtime.Object, error) {
	switch {
	case c.value == nil:
		return nil, nil
	case c.value[0] == '{':
		return runtime.Decode(unstructured.UnstructuredJSONScheme, c.value)
	}
	return runtime.Decode(scheme.Codecs.UniversalDeserializer(), c.value)
}

const registry = "/registry/"

// Revision is etcd's latest revision.
func (s *Sandbox) Revision() int64 { return s.etcd.Server.KV().Rev() }

// History returns every object as it was at one revision, and then each change up to
// another. Unlike a watch it has one order for all kinds, and no gap where the API server
// was down. The API server compacts away what is more than five minutes old.
func (s *Sandbox) History(ctx context.Context, from, to int64) (objects, changes []Change, err error) {
	client := v3client.New(s.etcd.Server)
	defer func() { _ = client.Close() }()
	list, err := client.Get(ctx, registry, clientv3.WithPrefix(), clientv3.WithRev(from))
	if err != nil {
		return nil, nil, fmt.Errorf("read etcd at revision %d: %w", from, err)
	}
	for _, kv := range list.Kvs {
		objects = append(objects, Change{kv.ModRevision, strings.TrimPrefix(string(kv.Key), registry), kv.Value})
	}
	if from >= to {
		return objects, nil, nil
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for reply := range client.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(from+1)) {
		if err := reply.Err(); err != nil {
			return nil, nil, fmt.Errorf("read etcd after revision %d: %w", from, err)
		}
		for _, event := range reply.Events {
			if key, ok := strings.CutPrefix(string(event.Kv.Key), registry); ok && event.Kv.ModRevision <= to {
				changes = append(changes, Change{event.Kv.ModRevision, key, event.Kv.Value})
			}
		}
		if n := len(reply.Events); n > 0 && reply.Events[n-1].Kv.ModRevision >= to {
			return objects, changes, nil
		}
	}
	return nil, nil, fmt.Errorf("read etcd up to revision %d: %w", to, context.Cause(ctx))
}
