package faults

import (
	"encoding/base64"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

var throttledPods = flag.Int("throttled-pods", 5000, "how many pods the throttled watcher lists")

func TestTheWatchersRequests(t *testing.T) {
	t.Parallel()
	sb := harness.NewSandbox(t, sandbox.Options{})
	harness.Must(t, sb.SeedPods(t.Context(), func(yield func(*corev1.Pod) bool) {
		for i := range *throttledPods {
			pod := sandbox.Pod(fmt.Sprintf("pod-%d", i), "", 0)
			if pod.UID, pod.CreationTimestamp = types.UID(pod.Name), metav1.Now(); !yield(pod) {
				return
			}
		}
	}))

	// The watcher logs in as kubectl does with auth-provider: oidc. The token is still valid, so the issuer is never asked.
	g := newGateway(t, sb, harness.WatcherUser)
	claims := fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(time.Hour).Unix())
	token := "e30." + base64.RawURLEncoding.EncodeToString(claims) + ".unsigned"
	harness.Must(t, g.Admit(token, &api.AuthInfo{AuthProvider: &api.AuthProviderConfig{
		Name: "oidc", Config: map[string]string{"idp-issuer-url": "https://" + sb.Address(), "client-id": "isoline", "id-token": token},
	}}))

	requests := map[string]int{}
	g.Refuse(func(r *http.Request) int {
		if requests[r.URL.Path]++; requests[r.URL.Path]%20 == 10 {
			return http.StatusTooManyRequests
		}
		return 0
	})
	s := harness.NewStack(t, sb, harness.StackOptions{WatcherArgs: []string{"--kubeconfig", g.Kubeconfig}, NoWait: true})
	lists := func(kind string) func() (float64, error) {
		return func() (float64, error) {
			return s.Watcher.Metrics().Sum("isoline_watcher_snapshots_total", "kind="+kind), nil
		}
	}
	pages := func() []sandbox.Exchange {
		return slices.DeleteFunc(g.Exchanges(), func(e sandbox.Exchange) bool { return e.URL.Path != "/api/v1/pods" || !e.URL.Query().Has("limit") })
	}

	t.Run("a throttled list waits, and goes on from its page", func(t *testing.T) {
		for pods := 0; pods < *throttledPods; pods += 5000 { // however long the list is, it must keep moving
			harness.EventuallyEqual(t, true, func() (bool, error) { return len(pages())*250 >= pods, nil })
		}
		s.WaitReady()
		harness.EventuallyEqual(t, 1, lists("pod"))
		g.Refuse(nil)
		asked, throttled := pages(), 0
		checkRetryAfter(t, asked)
		for i, e := range asked[1:] {
			if last := asked[i]; last.Refusal != 0 {
				throttled++
			} else if startsList(e) || e.URL.String() == last.URL.String() {
				t.Errorf("a page was read twice: %s", e.URL)
			}
		}
		if stored := s.Query("status", "-o", "json").Stdout; throttled == 0 || !strings.Contains(stored, fmt.Sprint(*throttledPods)) {
			t.Errorf("after %d throttled pages, the status is %s", throttled, stored)
		}
		t.Logf("%d pods, %d requests, %d throttled, %s", *throttledPods, len(asked), throttled, asked[len(asked)-1].Time.Sub(asked[0].Time))
	})

	t.Run("absent CRDs cost one request between them, and a new one is noticed", func(t *testing.T) {
		// A kind whose discovery request was throttled is asked for again before it counts as absent.
		harness.EventuallyEqual(t, false, func() (bool, error) {
			status := s.Query("status", "-o", "json")
			return strings.Contains(status.Stdout, "FRESHNESS_STATE_RETRYING"), status.Err()
		})
		start := len(g.Exchanges())
		harness.EventuallyEqual(t, true, func() (bool, error) {
			return slices.ContainsFunc(g.Exchanges()[start:], func(e sandbox.Exchange) bool { return e.URL.Path == "/apis" }), nil
		})
		harness.Must(t, sb.InstallCRDs(t.Context(), "nodereadinessrules"))
		harness.EventuallyEqual(t, 1, lists("nodereadinessrule"))
		var polls []sandbox.Exchange
		for _, e := range g.Exchanges()[start:] {
			if e.URL.Path == "/apis" {
				polls = append(polls, e)
			} else if strings.Contains(e.URL.Path, "volcano.sh") || strings.Contains(e.URL.Path, "karmada.io") {
				t.Errorf("the watcher asked for %s", e.URL)
			}
		}
		if len(polls) < 2 || polls[1].Time.Sub(polls[0].Time) < 5*time.Second {
			t.Errorf("discovery was read at %v", polls)
		}
	})
}
