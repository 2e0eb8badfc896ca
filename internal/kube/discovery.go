package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeversion "k8s.io/apimachinery/pkg/version"
)

var (
	// ErrNotServed says that the API server has a kind neither at the version that Isoline
	// was written for nor at a later one.
	ErrNotServed = errors.New("the API server does not serve the kind")
	// ErrNoDiscovery says that the API server does not tell this client what it serves.
	ErrNoDiscovery = errors.New("API discovery is not available")
)

// Version returns the API version that requests go to.
func (r *Resource) Version() string { return *r.version.Load() }

// Discover points a custom kind's requests at a version that is served: the kind's own, or
// else the earliest of the later ones. It may use answers up to maxAge old, which all of a
// client's resources share. It needs only the discovery endpoints, which every user may read.
func (r *Resource) Discover(ctx context.Context, maxAge time.Duration) error {
	groups, err := discover[metav1.APIGroupList](ctx, r, "/apis", maxAge)
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return fmt.Errorf("%w: %w", ErrNoDiscovery, err)
	} else if err != nil {
		return err
	}
	var versions []string
	for _, group := range groups.Groups {
		for _, v := range group.Versions {
			if group.Name == r.GVK.Group && sameOrLater(v.Version, r.GVK.Version) {
				versions = append(versions, v.Version)
			}
		}
	}
	slices.SortFunc(versions, kubeversion.CompareKubeAwareVersionStrings)
	for _, version := range versions {
		served, err := discover[metav1.APIResourceList](ctx, r, "/apis/"+r.GVK.Group+"/"+version, maxAge)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(served.APIResources, func(a metav1.APIResource) bool { return a.Name == r.Resource }) {
			r.version.Store(&version)
			return nil
		}
	}
	return ErrNotServed
}

// document is the last answer from one discovery endpoint.
type document struct {
	mu    sync.Mutex
	asked time.Time
	value any
	err   error
}

func discover[T any](ctx context.Context, r *Resource, path string, maxAge time.Duration) (*T, error) {
	oldest := time.Now().Add(-maxAge)
	entry, _ := r.client.documents.LoadOrStore(path, &document{})
	d := entry.(*document)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.asked.Before(oldest) && time.Since(d.asked) >= RetryAfter(d.err) {
		asked, value := time.Now(), new(T)
		timed, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		data, err := r.rest.Get().AbsPath(path).MaxRetries(0).Do(timed).Raw()
		if ctx.Err() != nil {
			return nil, ctx.Err() // which is no answer for other callers
		}
		if err == nil {
			err = json.Unmarshal(data, value)
		}
		d.asked, d.value, d.err = asked, value, err
	}
	if d.err != nil {
		return nil, fmt.Errorf("get %s: %w", path, d.err)
	}
	return d.value.(*T), nil
}

// sameOrLater reports whether a version is own, or a later one. Kubernetes ranks v1 above v2beta1,
// but an MPIJob of v1 is older, and another operator's.
func sameOrLater(version, own string) bool {
	major := func(version string) (n int) {
		_, _ = fmt.Sscanf(version, "v%d", &n) // 0 if it has another form
		return n
	}
	return major(version) >= major(own) && kubeversion.CompareKubeAwareVersionStrings(version, own) >= 0
}
