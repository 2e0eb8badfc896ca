package sandbox

import (
	"context"
	"fmt"
	"iter"
	"path"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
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
		put, err := podPut(pod)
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
	return inParallel(pods, func(pod *corev1.Pod) error {
		put, err := podPut(pod)
		if err != nil {
			return err
		}
		if _, err := s.etcd.Server.Put(ctx, put); err != nil {
			return fmt.Errorf("seed pod %s: %w", pod.Name, err)
		}
		return nil
	})
}

var podEncoder = scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)

func podPut(pod *corev1.Pod) (*etcdserverpb.PutRequest, error) {
	value, err := runtime.Encode(podEncoder, pod)
	if err != nil {
		return nil, fmt.Errorf("seed pod %s: %w", pod.Name, err)
	}
	return &etcdserverpb.PutRequest{Key: []byte(path.Join("/registry/pods", pod.Namespace, pod.Name)), Value: value}, nil
}
