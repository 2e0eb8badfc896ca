package writer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kube"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// maxConflicts bounds the tries at an object whose version keeps moving while its fact does not.
const maxConflicts = 5

var (
	errSuperseded = errors.New("the object is not as the intent assumed")
	errExpired    = errors.New("the writer's lease has run out")
)

// features says what each feature can write. The writer enforces this,
// so an intent cannot reach further than --write allows.
var features = map[pb.Feature]struct {
	// deletes is the kind whose objects the feature may delete, if any.
	deletes pb.Kind
	// render returns [errUnknown] for an action or a target's kind that is not the feature's.
	render func(*pb.Intent) (write, error)
}{
	pb.Feature_FEATURE_HYPERNODES: {pb.Kind_KIND_HYPER_NODE, renderHyperNode},
	pb.Feature_FEATURE_READINESS:  {render: renderReadiness},
	pb.Feature_FEATURE_PODGROUPS:  {pb.Kind_KIND_POD_GROUP, renderPodGroup},
	pb.Feature_FEATURE_GANGS:      {pb.Kind_KIND_POD, renderGang},
	pb.Feature_FEATURE_BINDINGS:   {render: renderBinding},
	pb.Feature_FEATURE_EVICTIONS:  {render: renderEviction},
}

var errUnknown = errors.New("this writer does not know how to make this write; is it older than the topology service?")

// apply carries out an intent, making each request only while held says that the lease is.
func (w *Writer) apply(ctx context.Context, held func() bool, intent *pb.Intent) error {
	feature, known := features[intent.GetFeature()]
	resource := w.resources[intent.GetTarget().GetKind()]
	switch {
	case !known || resource == nil || len(intent.ProtoReflect().GetUnknown()) > 0:
		return errUnknown
	case !slices.Contains(w.config.Features, intent.Feature):
		return fmt.Errorf("--write does not list %s", fact.FeatureName(intent.Feature))
	case !held():
		return errExpired
	case intent.Action == nil:
		return w.events.announce(ctx, resource, intent)
	}

	defer w.events.inflight.begin()()
	var (
		change write
		err    error
	)
	if intent.GetDelete() == nil {
		change, err = feature.render(intent)
	} else if resource.ID != feature.deletes || intent.Observed == nil {
		err = errUnknown
	}
	if err != nil {
		return err
	}
	switch {
	case change.evict:
		err = evict(ctx, held, resource, intent.Observed)
	case intent.Observed == nil:
		err = create(ctx, held, resource, intent.Target, change)
	default:
		err = update(ctx, held, resource, intent.Observed, change)
	}
	if err == nil {
		w.events.enqueue(resource, intent)
	}
	return err
}

// retryWhileHeld makes a request again whenever the server says to, for as long as the lease is held.
func retryWhileHeld(ctx context.Context, held func() bool, request func() error) error {
	return kube.RetryThrottled(ctx, func() error {
		if !held() {
			return errExpired
		}
		return request()
	})
}

// atServedVersion is [retryWhileHeld] for a request that is made once more if its kind has moved to another version.
func atServedVersion(ctx context.Context, held func() bool, resource *kube.Resource, name string, request func() error) error {
	version := resource.Version()
	err := retryWhileHeld(ctx, held, request)
	if resource.Custom && apierrors.IsNotFound(err) && !kube.IsObjectNotFound(err, name) &&
		resource.Discover(ctx, time.Second) == nil && resource.Version() != version {
		return retryWhileHeld(ctx, held, request)
	}
	return err
}

func create(ctx context.Context, held func() bool, resource *kube.Resource, key *pb.Key, change write) error {
	h := change.body.header()
	h.Metadata.Namespace, h.Metadata.Name = key.Namespace, key.Name
	err := atServedVersion(ctx, held, resource, key.Name, func() error {
		h.APIVersion, h.Kind = resource.GVK.GroupKind().WithVersion(resource.Version()).ToAPIVersionAndKind()
		return send(ctx, resource, request{method: http.MethodPost, namespace: key.Namespace}, change.body)
	})
	if apierrors.IsAlreadyExists(err) {
		return errSuperseded
	}
	return err
}

// update patches an object, or deletes it if change has no body, provided that it is
// still what was observed. The observed version may be old, since the watcher drops
// updates that change no fact. So a conflict is checked against the object itself.
func update(ctx context.Context, held func() bool, resource *kube.Resource, observed *pb.Fact, change write) error {
	key, version := observed.Key, observed.ResourceVersion
	if observed.Uid == "" || version == "" {
		return errors.New("the intent has no UID and resource version to make the write conditional on")
	}
	for conflicts := 1; ; conflicts++ {
		err := atServedVersion(ctx, held, resource, key.Name, func() error {
			to := request{http.MethodPatch, key.Namespace, key.Name, change.subresource}
			if change.body == nil {
				to.method = http.MethodDelete
				return send(ctx, resource, to, metav1.DeleteOptions{
					Preconditions: &metav1.Preconditions{UID: new(types.UID(observed.Uid)), ResourceVersion: &version},
				})
			}
			m := &change.body.header().Metadata
			m.UID, m.ResourceVersion = observed.Uid, version
			return patch(ctx, resource, to, change.body)
		})
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return err
		}

		object, readErr := resource.Get(ctx, key.Namespace, key.Name)
		if kube.IsObjectNotFound(readErr, key.Name) {
			return errSuperseded
		} else if readErr != nil {
			return readErr
		}
		current := resource.Normalize(object)
		switch {
		case !fact.Same(fact.Portable(current), fact.Portable(withoutClockFields(observed))):
			return errSuperseded
		case conflicts == maxConflicts || apierrors.IsNotFound(err): // the object is there, so the subresource is not
			return err
		}
		version = current.ResourceVersion
	}
}

// withoutClockFields returns a fact without what the watcher adds from its clock.
func withoutClockFields(f *pb.Fact) *pb.Fact {
	if f.GetNode() != nil {
		f = proto.CloneOf(f)
		for _, condition := range f.GetNode().Conditions {
			condition.Silent = false
		}
	}
	return f
}
