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
// own UID and creation time.
func (s *Sandbox) SeedPods(ctx context.Context, pods iter.Seq[*corev1.Pod]) error {
	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)
	txn := &etcdserverpb.TxnRequest{}
	flush := func() error {
		if _, err := s.etcd.Server.Txn(ctx, txn); err != nil {
			return fmt.Errorf("seed pods: %w", err)
		}
		txn = &etcdserverpb.TxnRequest{}
		return nil
	}
	for pod := range pods {
		value, err := runtime.Encode(encoder, pod)
		if err != nil {
			return fmt.Errorf("seed pod %s: %w", pod.Name, err)
		}
		put := &etcdserverpb.PutRequest{Key: []byte(path.Join("/registry/pods", pod.Namespace, pod.Name)), Value: value}
		txn.Success = append(txn.Success, &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: put}})
		if len(txn.Success) == 100 {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}
