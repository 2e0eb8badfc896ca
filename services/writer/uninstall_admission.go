package writer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/kube"
)

// admissionSelector matches the labels that the chart puts on its admission objects.
const admissionSelector = "app.kubernetes.io/name=isoline,app.kubernetes.io/component=admission"

// admissionDelay is how long an API server may go on using an admission object that was
// deleted. It reloads its policies once a second.
const admissionDelay = 3 * time.Second

// admissionKinds turn gating on. A policy does nothing without its binding. They count as
// custom kinds, so that discovery finds the version that is served.
var admissionKinds = []*kinds.Kind{
	{GVK: admissionKind("v1beta1", "MutatingAdmissionPolicyBinding"), Resource: "mutatingadmissionpolicybindings", Custom: true},
	{GVK: admissionKind("v1", "MutatingWebhookConfiguration"), Resource: "mutatingwebhookconfigurations", Custom: true},
}

func admissionKind(version, kind string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: "admissionregistration.k8s.io", Version: version, Kind: kind}
}

// Admission is what [StopAdmission] found.
type Admission struct {
	Objects []AdmissionObject
	// Forbidden names the resources that the client may not list. One of those may still gate pods.
	Forbidden []string
}

// AdmissionObject is a binding or a webhook configuration that gates new pods.
type AdmissionObject struct {
	// Name has the form KIND/NAME.
	Name string
	// Err says why it is still there, unless this was a dry run.
	Err error
}

// StopAdmission deletes the chart's objects that add the gate to new pods, and waits until the
// API server has had time to notice. Call it before [Release]. It goes on past failures. Its
// error names the kinds that it could not list, except those in [Admission.Forbidden].
func StopAdmission(ctx context.Context, client *kube.Client, dryRun bool) (found Admission, err error) {
	for _, kind := range admissionKinds {
		objects, listErr := stopAdmission(ctx, client, kind, dryRun)
		found.Objects = append(found.Objects, objects...)
		if apierrors.IsForbidden(listErr) {
			found.Forbidden = append(found.Forbidden, kind.Resource)
		} else if listErr != nil {
			err = errors.Join(err, fmt.Errorf("list %s: %w", kind.Resource, listErr))
		}
	}
	if !dryRun && slices.ContainsFunc(found.Objects, func(o AdmissionObject) bool { return o.Err == nil }) {
		select {
		case <-ctx.Done():
		case <-time.After(admissionDelay):
		}
	}
	return found, err
}

func stopAdmission(ctx context.Context, client *kube.Client, kind *kinds.Kind, dryRun bool) ([]AdmissionObject, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	resource, err := client.Resource(kind)
	if err != nil {
		return nil, err
	}
	switch err := kube.RetryThrottled(ctx, func() error { return resource.Discover(ctx, 0) }); {
	case errors.Is(err, kube.ErrNotServed):
		return nil, nil
	case err != nil && !errors.Is(err, kube.ErrNoDiscovery):
		return nil, err
	}
	reply := resource.Request(http.MethodGet, "").Param("labelSelector", admissionSelector).Do(ctx)
	if err := reply.Error(); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	body, _ := reply.Raw() // Its error is the one above.
	var list metav1.PartialObjectMetadataList
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, err
	}

	objects := make([]AdmissionObject, len(list.Items))
	for i, item := range list.Items {
		objects[i].Name = strings.ToLower(kind.GVK.Kind) + "/" + item.Name
		if dryRun {
			continue
		}
		if err := resource.Request(http.MethodDelete, "").Name(item.Name).Do(ctx).Error(); !kube.IsObjectNotFound(err, item.Name) {
			objects[i].Err = err
		}
	}
	return objects, nil
}
