// Package webhook is a mutating admission webhook that adds Isoline's scheduling gate to new pods.
//
// It has no state and no Kubernetes client: each answer follows from the pod alone. Which
// namespaces it is asked about is up to its MutatingWebhookConfiguration.
package webhook

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/telemetry"
)

// maxReviewBytes leaves room around the 3 MiB that the API server allows an object.
const maxReviewBytes = 4 << 20

// New returns a handler that answers AdmissionReviews at /gate. It allows every pod.
// schedulers are the values of spec.schedulerName whose pods it gates.
func New(schedulers []string, tel telemetry.Telemetry) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /gate", &handler{schedulers: schedulers, log: tel.Log, reviews: tel.Factory().NewCounterVec(prometheus.CounterOpts{
		Name: "isoline_webhook_reviews_total", Help: "Admission requests, by result: gated, ungated, unchanged or malformed.",
	}, []string{"result"})})
	return mux
}

type handler struct {
	schedulers []string
	log        *slog.Logger
	reviews    *prometheus.CounterVec
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	review, err := h.review(http.MaxBytesReader(w, r.Body, maxReviewBytes))
	if err != nil {
		h.reviews.WithLabelValues("malformed").Inc()
		h.log.Debug("malformed request", "error", err)
		code := http.StatusBadRequest
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			code = http.StatusRequestEntityTooLarge
		}
		http.Error(w, err.Error(), code)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // It fails only if the caller has left.
}

func (h *handler) review(body io.Reader) (*admissionv1.AdmissionReview, error) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(body).Decode(&review); err != nil {
		return nil, fmt.Errorf("read the AdmissionReview: %w", err)
	}
	request := review.Request
	if review.GroupVersionKind() != admissionv1.SchemeGroupVersion.WithKind("AdmissionReview") || request == nil {
		return nil, errors.New("the body is not an AdmissionReview of admission.k8s.io/v1 with a request")
	}

	response, result := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true}, unchanged
	// A gate can be added only when a pod is created.
	if request.Operation == admissionv1.Create && request.Kind == (metav1.GroupVersionKind{Version: "v1", Kind: "Pod"}) {
		pod, err := readPod(request.Object.Raw)
		if err != nil {
			return nil, fmt.Errorf("read the pod: %w", err)
		}
		var patch []operation
		if patch, result = mutate(pod, h.schedulers); result != unchanged {
			response.PatchType = new(admissionv1.PatchTypeJSONPatch)
			if response.Patch, err = json.Marshal(patch); err != nil {
				return nil, err
			}
		}
	}
	h.reviews.WithLabelValues(string(result)).Inc()
	return &admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}, nil
}

// readPod reads only the fields that decide. The rest has not been validated yet, and is
// for the API server to judge.
func readPod(raw []byte) (*corev1.Pod, error) {
	var pod struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			NodeName        string                     `json:"nodeName"`
			SchedulerName   string                     `json:"schedulerName"`
			SchedulingGates []corev1.PodSchedulingGate `json:"schedulingGates"`
			SchedulingGroup *corev1.PodSchedulingGroup `json:"schedulingGroup"`
		} `json:"spec"`
	}
	err := json.Unmarshal(raw, &pod)
	return &corev1.Pod{ObjectMeta: pod.Metadata, Spec: corev1.PodSpec{
		NodeName: pod.Spec.NodeName, SchedulerName: pod.Spec.SchedulerName,
		SchedulingGates: pod.Spec.SchedulingGates, SchedulingGroup: pod.Spec.SchedulingGroup,
	}}, err
}
