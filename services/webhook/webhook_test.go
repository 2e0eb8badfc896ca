package webhook_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/services/webhook"
)

// These are the requests that the API server in integration/deploy cannot be made to send.
func TestRequests(t *testing.T) {
	review := func(operation, kind, spec string) string {
		return fmt.Sprintf(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
			"uid": "7", "operation": %q, "kind": {"version": "v1", "kind": %q}, "object": {
				"metadata": {"ownerReferences": [{"apiVersion": "example.com/v1", "kind": "Trainer", "controller": true}]},
				"spec": {"schedulerName": "default-scheduler", %s}}}}`, operation, kind, spec)
	}
	const inGroup = `"schedulingGroup": {"podGroupName": "train"}`
	handler := webhook.New([]string{"default-scheduler"}, telemetry.Discard())
	for name, tc := range map[string]struct {
		body      string
		wantCode  int
		wantGated bool
		wantError string
	}{
		"a pod in Kubernetes' own PodGroup": {body: review("CREATE", "Pod", inGroup), wantCode: http.StatusOK, wantGated: true},
		"the same pod in none":              {body: review("CREATE", "Pod", `"hostname": "a"`), wantCode: http.StatusOK},
		"a field that it need not read":     {body: review("CREATE", "Pod", inGroup+`, "overhead": {"cpu": "much"}`), wantCode: http.StatusOK, wantGated: true},
		"an update":                         {body: review("UPDATE", "Pod", inGroup), wantCode: http.StatusOK},
		"another kind":                      {body: review("CREATE", "PodTemplate", inGroup), wantCode: http.StatusOK},
		"a malformed pod":                   {body: review("CREATE", "Pod", `"nodeName": 3`), wantCode: http.StatusBadRequest, wantError: "nodeName"},
		"no JSON":                           {body: "pod", wantCode: http.StatusBadRequest, wantError: "read the AdmissionReview"},
		"no request":                        {body: `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}`, wantCode: http.StatusBadRequest, wantError: "with a request"},
		"over 4 MiB":                        {body: strings.Repeat(" ", 4<<20) + "{}", wantCode: http.StatusRequestEntityTooLarge, wantError: "too large"},
	} {
		t.Run(name, func(t *testing.T) {
			reply := httptest.NewRecorder()
			handler.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/gate", strings.NewReader(tc.body)))
			if reply.Code != tc.wantCode || !strings.Contains(reply.Body.String(), tc.wantError) {
				t.Fatalf("got %d %s, want %d with %q", reply.Code, reply.Body, tc.wantCode, tc.wantError)
			}
			if reply.Code != http.StatusOK {
				return
			}
			var got admissionv1.AdmissionReview
			if err := json.Unmarshal(reply.Body.Bytes(), &got); err != nil {
				t.Fatal(err)
			}
			if r := got.Response; r.UID != "7" || !r.Allowed || strings.Contains(string(r.Patch), "isoline.dev/placement") != tc.wantGated {
				t.Errorf("got %v with the patch %s, want gated = %t", r, r.Patch, tc.wantGated)
			}
		})
	}
}
