// Package kinds lists the Kubernetes kinds that Isoline reads, and turns their
// objects into facts. The watcher, the writer and the reader of dumps all use
// it, so they agree on what an object means.
package kinds

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	strictjson "sigs.k8s.io/json"
	topologyv1alpha1 "volcano.sh/apis/pkg/apis/topology/v1alpha1"

	"github.com/isoline-project/isoline/internal/amount"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Kind is one kind of object and how to read it.
type Kind struct {
	ID         pb.Kind
	GVK        schema.GroupVersionKind
	Resource   string
	Namespaced bool
	// Custom kinds are read as JSON, and a cluster may lack them. They are those of CRDs, and
	// the built-in ones that some supported versions of Kubernetes do not serve.
	Custom bool

	reader
}

// All is every kind that is read from an API server.
var All = slices.Concat([]*Kind{
	{pb.Kind_KIND_NODE, corev1.SchemeGroupVersion.WithKind("Node"), "nodes", clusterWide, builtIn, read(node)},
	{pb.Kind_KIND_POD, corev1.SchemeGroupVersion.WithKind("Pod"), "pods", namespaced, builtIn, read(pod)},
	{pb.Kind_KIND_REPLICA_SET, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), "replicasets", namespaced, builtIn, read(replicaSet)},
	{pb.Kind_KIND_STATEFUL_SET, appsv1.SchemeGroupVersion.WithKind("StatefulSet"), "statefulsets", namespaced, builtIn, read(statefulSet)},
	{pb.Kind_KIND_DAEMON_SET, appsv1.SchemeGroupVersion.WithKind("DaemonSet"), "daemonsets", namespaced, builtIn, read(daemonSet)},
	{pb.Kind_KIND_JOB, batchv1.SchemeGroupVersion.WithKind("Job"), "jobs", namespaced, builtIn, read(job)},
	{pb.Kind_KIND_HYPER_NODE, topologyv1alpha1.SchemeGroupVersion.WithKind("HyperNode"), "hypernodes", clusterWide, custom, read(hyperNode)},
	{pb.Kind_KIND_VOLCANO_CONFIG, corev1.SchemeGroupVersion.WithKind("ConfigMap"), "configmaps", namespaced, builtIn, read(volcanoConfig)},
}, storageKinds, deviceKinds, disruptionKinds, podGroupKinds, readinessKinds, fleetKinds, Owners, workloadContextKinds)

const (
	clusterWide, namespaced = false, true
	builtIn, custom         = false, true
)

// ByID returns a kind, or nil if it is not read from an API server.
func ByID(id pb.Kind) *Kind {
	return find(func(k *Kind) bool { return k.ID == id })
}

// ByGroupKind returns a kind, or nil if Isoline does not read it.
func ByGroupKind(gk schema.GroupKind) *Kind {
	return find(func(k *Kind) bool { return k.GVK.GroupKind() == gk })
}

func find(match func(*Kind) bool) *Kind {
	if i := slices.IndexFunc(All, match); i >= 0 {
		return All[i]
	}
	return nil
}

// Normalize turns an object as a client returns it, typed or [Raw], into a
// fact. An object that cannot be read gives a fact marked as malformed, so that
// it is neither lost nor in the way of others.
func (k *Kind) Normalize(object runtime.Object) *pb.Fact {
	meta, ok := object.(metav1.Object)
	if !ok {
		return nil
	}
	f, err := k.fromObject(meta)
	if err != nil {
		f = metadata(meta)
		f.Malformed = err.Error()
	}
	return k.finish(f)
}

// Decode turns an object in JSON into a fact.
func (k *Kind) Decode(data []byte) (*pb.Fact, error) {
	f, err := k.fromJSON(data)
	if err != nil {
		return nil, err
	}
	return k.finish(f), nil
}

// CheckSpec fails unless Isoline knows every field in the spec of a [Raw] object. That
// makes it safe to read an object of another API version as if it were of the kind's own.
func (k *Kind) CheckSpec(object runtime.Object) error {
	raw, ok := object.(*Raw)
	if !ok {
		return fmt.Errorf("unexpected object type %T", object)
	}
	return k.CheckSpecJSON(raw.whole)
}

// CheckSpecJSON is [Kind.CheckSpec] for an object in JSON.
func (k *Kind) CheckSpecJSON(data []byte) error {
	var parts struct {
		Spec json.RawMessage `json:"spec"`
	}
	if err := kjson.Unmarshal(data, &parts); err != nil || parts.Spec == nil {
		return cmp.Or(err, errors.New("it has no spec"))
	}
	unknown, err := strictjson.UnmarshalStrict(fmt.Appendf(nil, `{"spec":%s}`, parts.Spec), k.empty(), strictjson.DisallowUnknownFields)
	if len(unknown) > 0 {
		return unknown[0]
	}
	return err
}

func (k *Kind) finish(f *pb.Fact) *pb.Fact {
	f.Key.Kind = k.ID
	if !k.Namespaced {
		f.Key.Namespace = ""
	}
	return f
}

type reader struct {
	fromObject func(metav1.Object) (*pb.Fact, error)
	fromJSON   func([]byte) (*pb.Fact, error)
	empty      func() any
}

// read adapts a normalizer, which completes a fact that already has the object's
// metadata apart from annotations. It must depend on the object alone. T is any
// struct that embeds ObjectMeta.
func read[T any, P interface {
	*T
	metav1.Object
}](normalize func(P, *pb.Fact)) reader {
	typed := func(object P) *pb.Fact {
		f := metadata(object)
		normalize(object, f)
		return f
	}
	fromJSON := func(data []byte) (*pb.Fact, error) {
		if err := amount.CheckJSON[T](data); err != nil {
			return nil, err
		}
		object := P(new(T))
		if err := kjson.Unmarshal(data, object); err != nil {
			return nil, err
		}
		return typed(object), nil
	}
	return reader{
		fromJSON: fromJSON,
		empty:    func() any { return new(T) },
		fromObject: func(object metav1.Object) (*pb.Fact, error) {
			switch object := object.(type) {
			case P:
				return typed(object), nil
			case *Raw:
				return fromJSON(object.whole)
			}
			return nil, fmt.Errorf("unexpected object type %T", object)
		},
	}
}
