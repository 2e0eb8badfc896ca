// Package listing reads a cluster's facts straight from its API server, once.
package listing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/kube"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	pageSize    = 500
	kindsAtOnce = 4
)

// Need is some kinds that a question reads.
type Need struct {
	Kinds []pb.Kind
	// Optional kinds may be forbidden. The answer must then say so; see [Cluster.NotEvaluated].
	Optional bool
	// If, unless it is nil, says whether the kinds are needed at all. It is shown the kinds of the needs that have no If.
	If func(*Cluster) bool
}

// Lister lists one cluster.
type Lister struct {
	Client *kube.Client
	// VolcanoConfig names the only ConfigMap that is listed.
	VolcanoConfig types.NamespacedName
	// Timeout, unless it is zero, limits each request together with its retries.
	Timeout time.Duration

	objects atomic.Int64
}

// Objects returns how many objects have been read so far. It may be called during Read.
func (l *Lister) Objects() int64 { return l.objects.Load() }

// Cluster is the outcome of listing some kinds.
type Cluster struct {
	lists map[pb.Kind]list
}

// list is the objects of one kind, or why they are not known.
type list struct {
	facts []*pb.Fact
	// absent is true if the API server does not serve the kind.
	absent bool
	// unknown is set if the kind is forbidden, or served only at a version that cannot be read.
	unknown error
}

// Read lists the kinds of some needs, each once. It fails if it cannot list one that is not optional.
func (l *Lister) Read(ctx context.Context, needs []Need) (*Cluster, error) {
	c := &Cluster{lists: map[pb.Kind]list{}}
	err := l.readAll(ctx, c, slices.DeleteFunc(slices.Clone(needs), func(n Need) bool { return n.If != nil }))
	if err == nil {
		err = l.readAll(ctx, c, slices.DeleteFunc(slices.Clone(needs), func(n Need) bool { return n.If == nil || !n.If(c) }))
	}
	return c, err
}

func (l *Lister) readAll(ctx context.Context, c *Cluster, needs []Need) error {
	required := map[pb.Kind]bool{}
	for _, need := range needs {
		for _, id := range need.Kinds {
			required[id] = required[id] || !need.Optional
		}
	}
	var mu sync.Mutex
	earlier := maps.Clone(c.lists)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(kindsAtOnce)
	for _, kind := range kinds.All {
		must, wanted := required[kind.ID]
		if !wanted {
			continue
		}
		group.Go(func() (err error) {
			found, listed := earlier[kind.ID]
			if !listed {
				if found, err = l.read(ctx, kind); err != nil {
					return fmt.Errorf("cannot list %s: %w", resourceName(kind), err)
				}
			}
			if must && found.unknown != nil {
				return fmt.Errorf("not evaluated, because the answer depends on %s: %w", resourceName(kind), found.unknown)
			}
			mu.Lock()
			defer mu.Unlock()
			c.lists[kind.ID] = found
			return nil
		})
	}
	return group.Wait()
}

func (l *Lister) read(ctx context.Context, kind *kinds.Kind) (found list, err error) {
	resource, err := l.Client.Resource(kind)
	if err != nil {
		return list{}, err
	}
	// Discovery comes first, since the API server forbids a kind before it says that there is no such kind.
	discovered := true
	if kind.Custom {
		err := l.request(ctx, func(ctx context.Context) error { return resource.Discover(ctx, time.Hour) })
		switch discovered = err == nil; {
		case errors.Is(err, kube.ErrNotServed):
			return list{absent: true}, nil
		case err != nil && !errors.Is(err, kube.ErrNoDiscovery):
			return list{}, err
		}
	}

	namespace, options := "", metav1.ListOptions{Limit: pageSize}
	if kind.ID == pb.Kind_KIND_VOLCANO_CONFIG {
		namespace, options.FieldSelector = l.VolcanoConfig.Namespace, fields.OneTermEqualSelector(metav1.ObjectNameField, l.VolcanoConfig.Name).String()
	}
	for {
		var page runtime.Object
		err := l.request(ctx, func(ctx context.Context) (err error) {
			page, err = resource.List(ctx, namespace, options)
			return err
		})
		switch {
		case apierrors.IsForbidden(err):
			return list{unknown: err}, nil
		case apierrors.IsNotFound(err) && !discovered && options.Continue == "":
			return list{absent: true}, nil
		case apierrors.IsResourceExpired(err):
			return list{}, errors.New("the list took so long that the API server dropped it; try again")
		case err != nil:
			return list{}, err
		}
		if options.Continue, err = l.addPage(&found, resource, page); err != nil || options.Continue == "" {
			return found, err
		}
	}
}

// ConfigMap gets one ConfigMap, with the same timeout and retries as a list.
func (l *Lister) ConfigMap(ctx context.Context, namespace, name string) (*corev1.ConfigMap, error) {
	configMaps, err := l.Client.Resource(kinds.ByID(pb.Kind_KIND_VOLCANO_CONFIG))
	if err != nil {
		return nil, err
	}
	var object runtime.Object
	err = l.request(ctx, func(ctx context.Context) (err error) {
		object, err = configMaps.Get(ctx, namespace, name)
		return err
	})
	configMap, ok := object.(*corev1.ConfigMap)
	if err == nil && !ok {
		err = fmt.Errorf("the API server sent a %T", object)
	}
	return configMap, err
}

// request waits and tries again for as long as the API server asks for that.
func (l *Lister) request(ctx context.Context, send func(context.Context) error) error {
	if l.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.Timeout)
		defer cancel()
	}
	err := kube.RetryThrottled(ctx, func() error { return send(ctx) })
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the API server did not answer in time")
	} else if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err // without the request's URL
	}
	return err
}

// addPage returns the token of the next page, or "" if no more need be read.
func (l *Lister) addPage(found *list, resource *kube.Resource, page runtime.Object) (next string, err error) {
	header, err := meta.ListAccessor(page)
	if err != nil || header.GetResourceVersion() == "" {
		return "", errors.New("the reply is not a list from a Kubernetes API server")
	}
	objects, err := meta.ExtractList(page)
	if err != nil {
		return "", err
	}
	for _, object := range objects {
		if version := resource.Version(); version != resource.GVK.Version {
			if err := resource.CheckSpec(object); err != nil {
				*found = list{unknown: fmt.Errorf("this release cannot read version %s: %w", version, err)}
				return "", nil
			}
		}
		f := resource.Normalize(object)
		if f == nil {
			return "", fmt.Errorf("the API server sent a %T", object)
		}
		found.facts = append(found.facts, f)
	}
	l.objects.Add(int64(len(objects)))
	return header.GetContinue(), nil
}

func resourceName(kind *kinds.Kind) string {
	if kind.ID == pb.Kind_KIND_VOLCANO_CONFIG {
		return "Volcano's ConfigMap"
	}
	return schema.GroupResource{Group: kind.GVK.Group, Resource: kind.Resource}.String()
}

// Of returns the facts of one kind.
func (c *Cluster) Of(kind pb.Kind) []*pb.Fact { return c.lists[kind].facts }

// Facts returns the objects, and for each kind that was asked for the record of how fresh it is, as a watcher would report it.
func (c *Cluster) Facts(now time.Time) (facts []*pb.Fact) {
	for _, kind := range slices.Sorted(maps.Keys(c.lists)) {
		switch found := c.lists[kind]; {
		case found.absent:
			facts = append(facts, fact.Freshness(kind, pb.FreshnessState_FRESHNESS_STATE_ABSENT, ""))
		case found.unknown != nil && !slices.Contains(onlyNamed, kind):
			facts = append(facts, fact.Freshness(kind, pb.FreshnessState_FRESHNESS_STATE_RETRYING, found.unknown.Error()))
		default:
			facts = append(append(facts, fact.Listed(kind, now)), found.facts...)
		}
	}
	return facts
}

// onlyNamed is the kinds that would make every answer stale if they were recorded as failing. Where
// one is optional, the answer goes ahead without it, and only [Cluster.NotEvaluated] says so.
var onlyNamed = []pb.Kind{pb.Kind_KIND_HYPER_NODE, pb.Kind_KIND_VOLCANO_CONFIG, pb.Kind_KIND_NAMESPACE}

// NotEvaluated names the optional kinds that could not be listed, and why, in a few phrases.
func (c *Cluster) NotEvaluated() (phrases []string) {
	var forbidden []string
	for _, kind := range kinds.All {
		switch err := c.lists[kind.ID].unknown; {
		case err == nil:
		case kind.ID == pb.Kind_KIND_VOLCANO_CONFIG && c.lists[pb.Kind_KIND_HYPER_NODE].absent: // Volcano is not installed
		case apierrors.IsForbidden(err):
			forbidden = append(forbidden, resourceName(kind))
		default:
			phrases = append(phrases, fmt.Sprintf("%s, because %v", resourceName(kind), err))
		}
	}
	if len(forbidden) > 0 {
		phrases = append(phrases, strings.Join(forbidden, ", ")+", which you may not list")
	}
	return phrases
}
