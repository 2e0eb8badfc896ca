package writer

import (
	"context"
	"errors"
	"net/http"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/kube"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type cordonBody struct {
	head
	Spec struct {
		Unschedulable bool `json:"unschedulable"`
	} `json:"spec"`
}

// renderEviction gives no body for an eviction, which [evict] makes.
func renderEviction(intent *pb.Intent) (write, error) {
	switch {
	case intent.GetEvict() != nil && intent.Target.Kind == pb.Kind_KIND_POD && intent.Observed.GetPod() != nil:
		return write{evict: true}, nil
	case intent.GetCordon() != nil && intent.Target.Kind == pb.Kind_KIND_NODE && intent.Observed.GetNode() != nil:
		body := &cordonBody{}
		body.Spec.Unschedulable = true
		return write{body: body}, nil
	}
	return write{}, errUnknown
}

// evict asks once for the eviction of the pod that was observed. It does not wait for a
// PodDisruptionBudget: the service sends the intent again if its plan still holds.
//
// The API server spends the budget before it checks a resource version, so only the UID is a
// precondition. The pod is read first instead, in case it has just asked not to be disrupted.
func evict(ctx context.Context, held func() bool, pods *kube.Resource, observed *pb.Fact) error {
	key := observed.Key
	if observed.Uid == "" {
		return errors.New("the intent has no UID to make the eviction conditional on")
	}
	object, err := pods.Get(ctx, key.Namespace, key.Name)
	if kube.IsObjectNotFound(err, key.Name) {
		return errSuperseded
	} else if err != nil {
		return err
	}
	switch current := pods.Normalize(object); {
	case current.Uid != observed.Uid || current.DeleteTime != nil || current.GetPod().GetDoNotDisrupt() != "":
		return errSuperseded
	case !held():
		return errExpired
	}
	err = send(ctx, pods, request{http.MethodPost, key.Namespace, key.Name, "eviction"}, policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: policyv1.SchemeGroupVersion.String(), Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(observed.Uid)},
	})
	if apierrors.IsConflict(err) || kube.IsObjectNotFound(err, key.Name) {
		return errSuperseded
	}
	return err
}
