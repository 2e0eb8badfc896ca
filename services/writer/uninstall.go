package writer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/kube"
	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const releaseConcurrency = 16

// A blocker is a gate or finalizer of Isoline's that an object waits for.
type blocker struct {
	kind          pb.Kind
	fieldSelector string
	what          string
	// removal returns the write that removes the blocker, or false if the object lacks it.
	removal func(*pb.Fact) (write, bool)
}

var blockers = []blocker{
	{pb.Kind_KIND_POD, "spec.nodeName=", "gate " + gate.Name, func(f *pb.Fact) (write, bool) {
		body := &struct {
			head
			Spec struct {
				SchedulingGates []corev1.PodSchedulingGate `json:"schedulingGates"`
			} `json:"spec"`
		}{}
		body.Spec.SchedulingGates = otherGates(f.GetPod())
		return write{body: body}, gate.Closed(f)
	}},
	{pb.Kind_KIND_NODE_READINESS_RULE, "", "finalizer " + nrr.Finalizer, func(f *pb.Fact) (write, bool) {
		return setFinalizer(f, false), slices.Contains(f.Finalizers, nrr.Finalizer)
	}},
}

// Released is an object that waited for Isoline.
type Released struct {
	Key fact.Key
	// What names the gate or finalizer.
	What string
	// Err says why it is still there, unless this was a dry run.
	Err error
}

// Release removes Isoline's gates and finalizers from a cluster, with no help from the
// topology service. It goes on past failures. Its error names the kinds that it could
// not list.
func Release(ctx context.Context, client *kube.Client, dryRun bool) (all []Released, err error) {
	for _, b := range blockers {
		released, listErr := b.release(ctx, client, dryRun)
		if all = append(all, released...); listErr != nil {
			err = errors.Join(err, fmt.Errorf("list %s: %w", kinds.ByID(b.kind).Resource, listErr))
		}
	}
	return all, err
}

func (b blocker) release(ctx context.Context, client *kube.Client, dryRun bool) ([]Released, error) {
	resource, err := client.Resource(kinds.ByID(b.kind))
	if err != nil {
		return nil, err
	}
	var discovery error
	if resource.Custom {
		if discovery = resource.Discover(ctx, 0); errors.Is(discovery, kube.ErrNotServed) {
			return nil, nil
		}
	}
	var waiting []*pb.Fact
	err = pager.New(func(ctx context.Context, options metav1.ListOptions) (page runtime.Object, err error) {
		err = kube.RetryThrottled(ctx, func() error {
			page, err = resource.List(ctx, metav1.NamespaceAll, options)
			return err
		})
		return page, err
	}).EachListItem(ctx, metav1.ListOptions{FieldSelector: b.fieldSelector}, func(object runtime.Object) error {
		f := resource.Normalize(object)
		if _, waits := b.removal(f); waits {
			waiting = append(waiting, f)
		}
		return nil
	})
	if errors.Is(discovery, kube.ErrNoDiscovery) && apierrors.IsNotFound(err) {
		return nil, nil
	}

	released := make([]Released, len(waiting))
	var writes errgroup.Group
	writes.SetLimit(releaseConcurrency)
	for i, f := range waiting {
		if released[i] = (Released{Key: fact.KeyOf(f), What: b.what}); !dryRun {
			writes.Go(func() error {
				released[i].Err = b.remove(ctx, resource, f)
				return nil
			})
		}
	}
	return released, errors.Join(err, writes.Wait())
}

// remove removes the blocker from one object, reading that again whenever it has changed.
func (b blocker) remove(ctx context.Context, resource *kube.Resource, f *pb.Fact) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for range maxConflicts {
		change, waits := b.removal(f)
		if !waits {
			return nil
		}
		if err := update(ctx, func() bool { return true }, resource, f, change); !errors.Is(err, errSuperseded) {
			return err
		}
		object, err := resource.Get(ctx, f.Key.Namespace, f.Key.Name)
		if kube.IsObjectNotFound(err, f.Key.Name) {
			return nil
		} else if err != nil {
			return err
		}
		f = resource.Normalize(object)
	}
	return errors.New("it keeps changing")
}
