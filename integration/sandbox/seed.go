package sandbox

import (
	"context"
	"fmt"
	"iter"
	"path"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

// SeedPods stores pods straight in etcd, about twenty times as fast as CreatePods, and
// the API server serves them like any others. Nothing validates them, and each needs its
// own UID and creation time. Many share a resource version, so a watch that resumes
// meanwhile can miss some: while anything watches pods, use [Sandbox.SeedWatchedPods].
func (s *Sandbox) SeedPods(ctx context.Context, pods iter.Seq[*corev1.Pod]) error {
	txn := &etcdserverpb.TxnRequest{}
	flush := func() error {
		if _, err := s.etcd.Server.Txn(ctx, txn); err != nil {
			return fmt.Errorf("seed pods: %w", err)
		}
		txn = &etcdserverpb.TxnRequest{}
		return nil
	}
	for pod := range pods {
		put, err := podStorage.put(pod)
		if err != nil {
			return err
		}
		txn.Success = append(txn.Success, &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: put}})
		if len(txn.Success) == 100 {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}

// SeedWatchedPods is like SeedPods, but slower, and gives each pod its own resource version.
func (s *Sandbox) SeedWatchedPods(ctx context.Context, pods ...*corev1.Pod) error {
	return seedWatched(ctx, s, podStorage, pods)
}

// SeedDevices is [Sandbox.SeedWatchedPods] for ResourceSlices and ResourceClaims.
func (s *Sandbox) SeedDevices(ctx context.Context, slices []*resourcev1.ResourceSlice, claims []*resourcev1.ResourceClaim) error {
	if err := seedWatched(ctx, s, storageOf("resourceslices", resourcev1.SchemeGroupVersion), slices); err != nil {
		return err
	}
	return seedWatched(ctx, s, storageOf("resourceclaims", resourcev1.SchemeGroupVersion), claims)
}

type storedObject interface {
	runtime.Object
	metav1.Object
}

func seedWatched[T storedObject](ctx context.Context, s *Sandbox, in storage, objects []T) error {
	return inParallel(objects, func(object T) error {
		put, err := in.put(object)
		if err != nil {
			return err
		}
		if _, err := s.etcd.Server.Put(ctx, put); err != nil {
			return fmt.Errorf("seed %s: %w", put.Key, err)
		}
		return nil
	})
}

// storage is how the API server keeps one resource in etcd.
type storage struct {
	resource string
	encoder  runtime.Encoder
}

var podStorage = storageOf("pods", corev1.SchemeGroupVersion)

func storageOf(resource string, version schema.GroupVersion) storage {
	return storage{resource, scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), version)}
}

func (s storage) put(object storedObject) (*etcdserverpb.PutRequest, error) {
	key := path.Join("/registry", s.resource, object.GetNamespace(), object.GetName())
	value, err := runtime.Encode(s.encoder, object)
	if err != nil {
		return nil, fmt.Errorf("seed %s: %w", key, err)
	}
	return &etcdserverpb.PutRequest{Key: []byte(key), Value: value}, nil
}
