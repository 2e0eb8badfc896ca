package writer

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/kube"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	// Events that follow a write go through a few workers, so that they never hold up
	// the next write. They also leave the API server to the writes for up to eventDelay,
	// unless the backlog is half full. When it is full, they are dropped.
	eventWorkers = 2
	eventDelay   = 10 * time.Second
	eventBacklog = 10_000
	maxNoteBytes = 1024 // the API server's limit
)

var eventKind = &kinds.Kind{GVK: eventsv1.SchemeGroupVersion.WithKind("Event"), Resource: "events", Namespaced: true, Custom: true}

type events struct {
	resource *kube.Resource
	log      *slog.Logger
	host     string
	backlog  chan *eventsv1.Event
	inflight inflight
}

func newEvents(client *kube.Client, tel telemetry.Telemetry) (*events, error) {
	resource, err := client.Resource(eventKind)
	host, _ := os.Hostname()
	return &events{resource: resource, log: tel.Log, host: cmp.Or(host, "isoline"), backlog: make(chan *eventsv1.Event, eventBacklog)}, err
}

// announce emits events that may have been emitted before, by any writer. Their names
// come from their content, and one that still exists is not written again.
func (e *events) announce(ctx context.Context, target *kube.Resource, intent *pb.Intent) error {
	result := errSuperseded
	for _, each := range intent.Events {
		event := e.build(target, intent, each, "")
		_, err := e.resource.Get(ctx, event.Namespace, event.Name)
		if apierrors.IsNotFound(err) {
			if err = e.create(ctx, event); err == nil {
				result = nil
			}
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return result
}

// enqueue emits an intent's events later, if it can.
func (e *events) enqueue(target *kube.Resource, intent *pb.Intent) {
	for _, each := range intent.Events {
		select {
		case e.backlog <- e.build(target, intent, each, rand.Text()):
		default:
			e.log.Warn("dropped an event: too many are waiting", "reason", each.Reason)
		}
	}
}

func (e *events) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-e.backlog:
			if len(e.backlog) < eventBacklog/2 {
				deadline, cancel := context.WithDeadline(ctx, event.EventTime.Add(eventDelay))
				e.inflight.wait(deadline)
				cancel()
			}
			if err := e.create(ctx, event); err != nil && ctx.Err() == nil {
				e.log.Warn("dropped an event", "reason", event.Reason, "error", err)
			}
		}
	}
}

func (e *events) create(ctx context.Context, event *eventsv1.Event) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return kube.RetryThrottled(ctx, func() error {
		return send(ctx, e.resource, request{method: http.MethodPost, namespace: event.Namespace}, event)
	})
}

func (e *events) build(target *kube.Resource, intent *pb.Intent, event *pb.Event, salt string) *eventsv1.Event {
	about := event.Regarding
	if about == nil {
		about = &pb.ObjectReference{Namespace: intent.Target.Namespace, Name: intent.Target.Name, Uid: intent.Observed.GetUid()}
		about.ApiVersion, about.Kind = target.GVK.ToAPIVersionAndKind()
	}
	suffix := fmt.Sprintf(".%016x", xxhash.Sum64String(strings.Join([]string{about.Name, about.Uid, event.Reason, event.Note, salt}, "\x00")))
	name := about.Name + suffix
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		name = "isoline" + suffix
	}
	kind := corev1.EventTypeNormal
	if event.Warning {
		kind = corev1.EventTypeWarning
	}
	return &eventsv1.Event{
		TypeMeta:            metav1.TypeMeta{APIVersion: eventsv1.SchemeGroupVersion.String(), Kind: "Event"},
		ObjectMeta:          metav1.ObjectMeta{Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault), Name: name},
		EventTime:           metav1.NowMicro(),
		ReportingController: cmp.Or(event.Reporter, "isoline"),
		ReportingInstance:   e.host,
		Type:                kind,
		Reason:              event.Reason,
		Action:              cmp.Or(event.Action, event.Reason),
		Note:                fact.Clip(event.Note, maxNoteBytes),
		Regarding: corev1.ObjectReference{
			APIVersion: about.ApiVersion, Kind: about.Kind, Namespace: about.Namespace, Name: about.Name, UID: types.UID(about.Uid),
		},
	}
}
