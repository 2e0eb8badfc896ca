// Package kube is a small client for the kinds that Isoline reads and writes.
package kube

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for a kubeconfig with auth-provider: oidc
	"k8s.io/client-go/rest"

	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/version"
)

const (
	readTimeout = 10 * time.Second
	pageTimeout = time.Minute
)

// Client talks to one API server. It has no rate limit of its own: its callers
// bound their concurrency, and the server applies priority and fairness.
type Client struct {
	config *rest.Config
	http   *http.Client
	// documents has a *document for each discovery path.
	documents sync.Map
}

// NewClient makes no request. The role goes into the user agent.
func NewClient(config *rest.Config, role string) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.UserAgent = -1, "isoline-"+role+"/"+version.String()
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	return &Client{config: config, http: client}, nil
}

// Resource reaches the objects of one kind.
type Resource struct {
	*kinds.Kind
	client  *Client
	rest    rest.Interface
	version atomic.Pointer[string]
}

// Resource gives typed objects over protobuf, or a [kinds.Raw] for a custom kind.
func (c *Client) Resource(kind *kinds.Kind) (*Resource, error) {
	config := rest.CopyConfig(c.config)
	config.NegotiatedSerializer, config.ContentType, config.AcceptContentTypes = customCodecs(), runtime.ContentTypeJSON, runtime.ContentTypeJSON
	if !kind.Custom {
		config.NegotiatedSerializer = builtInCodecs()
		config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	}
	config.GroupVersion, config.APIPath = new(kind.GVK.GroupVersion()), "/apis"
	if kind.GVK.Group == "" {
		config.APIPath = "/api"
	}
	client, err := rest.RESTClientForConfigAndClient(config, c.http)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	r := &Resource{Kind: kind, client: c, rest: client}
	r.version.Store(&kind.GVK.Version)
	return r, nil
}

// Request starts a request. An empty namespace is all of them.
func (r *Resource) Request(method, namespace string) *rest.Request {
	request := r.rest.Verb(method)
	if r.Custom {
		request.AbsPath("/apis", r.GVK.Group, r.Version())
	}
	return request.NamespaceIfScoped(namespace, namespace != "").Resource(r.Resource)
}

func (r *Resource) collection(namespace string, options metav1.ListOptions) *rest.Request {
	return r.Request(http.MethodGet, namespace).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// List returns one page of a consistent list. It does not retry, so that its caller learns of every break.
func (r *Resource) List(ctx context.Context, namespace string, options metav1.ListOptions) (runtime.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	return r.collection(namespace, options).MaxRetries(0).Do(ctx).Get()
}

// Watch starts a watch.
func (r *Resource) Watch(ctx context.Context, namespace string, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return r.collection(namespace, options).MaxRetries(0).Watch(ctx)
}

// Get reads one object.
func (r *Resource) Get(ctx context.Context, namespace, name string) (runtime.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return r.Request(http.MethodGet, namespace).Name(name).Do(ctx).Get()
}

// ClusterUID returns the UID of the kube-system namespace, which identifies a cluster.
func (c *Client) ClusterUID(ctx context.Context) (string, error) {
	namespaces, err := c.Resource(&kinds.Kind{GVK: schema.GroupVersionKind{Version: "v1", Kind: "Namespace"}, Resource: "namespaces"})
	if err != nil {
		return "", err
	}
	object, err := namespaces.Get(ctx, "", metav1.NamespaceSystem)
	if err != nil {
		return "", fmt.Errorf("identify the cluster: %w", err)
	}
	namespace, ok := object.(*corev1.Namespace)
	if !ok {
		return "", fmt.Errorf("identify the cluster: got a %T for the namespace %s", object, metav1.NamespaceSystem)
	}
	return string(namespace.UID), nil
}
