package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
)

// Apply creates or updates the objects in YAML or JSON documents or lists, in order, by
// server-side apply. Unlike kubectl it also applies a status, where one is given. The
// namespace defaults to "default".
func (s *Sandbox) Apply(ctx context.Context, manifests string) error {
	return s.ApplyIn(ctx, metav1.NamespaceDefault, manifests)
}

// ApplyIn is Apply with another default namespace.
func (s *Sandbox) ApplyIn(ctx context.Context, namespace, manifests string) error {
	objects, err := decode(manifests)
	if err != nil {
		return err
	}
	for _, object := range objects {
		object.SetNamespace(cmp.Or(object.GetNamespace(), namespace)) // the API server drops it from a kind that has none
		if err := s.apply(ctx, object, object.Object["status"] != nil); err != nil {
			return err
		}
	}
	return nil
}

// ApplyObjects is like Apply for Go values, but leaves status alone. Built-in kinds need
// no TypeMeta.
func (s *Sandbox) ApplyObjects(ctx context.Context, objects ...runtime.Object) error {
	for _, object := range objects {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject())
		if err != nil {
			return err
		}
		u := &unstructured.Unstructured{Object: fields}
		if u.GetKind() == "" {
			kinds, _, err := scheme.Scheme.ObjectKinds(object)
			if err != nil {
				return err
			}
			u.SetGroupVersionKind(kinds[0])
		}
		delete(u.Object, "status")
		if err := s.apply(ctx, u, false); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sandbox) apply(ctx context.Context, object *unstructured.Unstructured, withStatus bool) error {
	opts := metav1.ApplyOptions{FieldManager: "sandbox", Force: true}
	client, err := s.clientFor(ctx, object)
	if err == nil {
		_, err = client.Apply(ctx, object.GetName(), object, opts)
	}
	if err == nil && withStatus {
		if _, err = client.ApplyStatus(ctx, object.GetName(), object, opts); apierrors.IsNotFound(err) {
			err = nil // No status subresource, so the first request stored it.
		}
	}
	if err != nil {
		return fmt.Errorf("apply %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return nil
}

func (s *Sandbox) clientFor(ctx context.Context, object *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	kind := object.GroupVersionKind()
	resource, err := s.discover(ctx, kind)
	if err != nil {
		return nil, err
	}
	client := s.Dynamic.Resource(kind.GroupVersion().WithResource(resource.Name))
	if resource.Namespaced {
		return client.Namespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)), nil
	}
	return client, nil
}

var errNotServed = errors.New("not served")

// discover asks every time, as CRDs come and go.
func (s *Sandbox) discover(ctx context.Context, kind schema.GroupVersionKind) (metav1.APIResource, error) {
	prefix := "/apis"
	if kind.Group == "" {
		prefix = "/api"
	}
	var list metav1.APIResourceList
	err := s.Client.Discovery().RESTClient().Get().AbsPath(prefix, kind.Group, kind.Version).Do(ctx).Into(&list)
	if err != nil && !apierrors.IsNotFound(err) {
		return metav1.APIResource{}, err
	}
	for _, r := range list.APIResources {
		if r.Kind == kind.Kind && !strings.Contains(r.Name, "/") {
			return r, nil
		}
	}
	return metav1.APIResource{}, fmt.Errorf("%s of %s is %w", kind.Kind, kind.GroupVersion(), errNotServed)
}

func decode(manifests string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(strings.TrimPrefix(manifests, "\ufeff")), 4096)
	for n := 1; ; n++ {
		var document runtime.RawExtension
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil && len(document.Raw) == 0 {
			continue
		}
		var decoded runtime.Object
		if err == nil {
			decoded, err = runtime.Decode(unstructured.UnstructuredJSONScheme, document.Raw)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
		switch v := decoded.(type) {
		case *unstructured.Unstructured:
			objects = append(objects, v)
		case *unstructured.UnstructuredList:
			for i := range v.Items {
				objects = append(objects, &v.Items[i])
			}
		}
	}
}
