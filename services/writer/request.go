package writer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/kube"
)

// acceptMetadata asks for a reply with only the object's metadata, since the rest may be large.
const acceptMetadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

var errNoEffect = errors.New("the API server accepted the write, but it changed nothing; does the CRD lack a field, or does an admission webhook undo the change?")

type request struct{ method, namespace, name, subresource string }

// build prepares a request that is made once, with no retry.
func build[B any](resource *kube.Resource, to request, body B) (*rest.Request, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	r := resource.Request(to.method, to.namespace).MaxRetries(0).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(data)
	if to.name != "" {
		r.Name(to.name)
	}
	if to.subresource != "" {
		r.SubResource(to.subresource)
	}
	if to.method != http.MethodDelete {
		r.Param("fieldManager", kinds.FieldManager)
	}
	return r, nil
}

// send makes a request whose status code says all that matters.
func send[B any](ctx context.Context, resource *kube.Resource, to request, body B) error {
	r, err := build(resource, to, body)
	if err != nil {
		return err
	}
	reply, err := r.Stream(ctx)
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, reply)
	_ = reply.Close()
	return nil
}

// patch sends a merge patch that has a resource version. It returns [errNoEffect] if the object
// still has that version, because the service would otherwise wait for ever to see the change.
func patch(ctx context.Context, resource *kube.Resource, to request, change body) error {
	r, err := build(resource, to, change)
	if err != nil {
		return err
	}
	reply, err := r.SetHeader("Content-Type", string(types.MergePatchType)).SetHeader("Accept", acceptMetadata).Stream(ctx)
	if err != nil {
		return err
	}
	defer reply.Close()
	var object struct {
		Metadata struct {
			ResourceVersion   string       `json:"resourceVersion"`
			DeletionTimestamp *metav1.Time `json:"deletionTimestamp"`
		} `json:"metadata"`
	}
	data, _ := io.ReadAll(reply)
	_ = json.Unmarshal(data, &object) // The status code has said that it is done, even if the reply is cut short.

	// An object that loses its last finalizer is deleted, and the reply has its old version.
	if m := object.Metadata; m.ResourceVersion == change.header().Metadata.ResourceVersion && m.DeletionTimestamp == nil {
		return errNoEffect
	}
	return nil
}
