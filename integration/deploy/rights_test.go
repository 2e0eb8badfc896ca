package deploy

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// A right reads "VERB RESOURCE[/SUBRESOURCE] [NAME]". It leaves out the API group: a wrong one shows as a 403.
const identify = "get namespaces kube-system"

func features() (names []string) {
	for _, feature := range fact.FeaturesInAll() {
		names = append(names, fact.FeatureName(feature))
	}
	return sorted(names)
}

func sorted(all []string) []string { return slices.Compact(slices.Sorted(slices.Values(all))) }

func lacking(got []string, want ...string) error {
	if slices.ContainsFunc(want, func(w string) bool { return !slices.Contains(got, w) }) {
		return fmt.Errorf("want %q among %q", want, got)
	}
	return nil
}

func (r *release) user(component string) string {
	return "system:serviceaccount:" + r.namespace + ":isoline-" + component
}

// rights returns what the authorizer allows a component beyond what it allows every ServiceAccount.
func (r *release) rights(component string) ([]string, error) {
	return r.beyond(reviewed{r.user(component), r.namespace}, reviewed{"system:serviceaccount:default:nobody", r.namespace})
}

type reviewed struct{ user, namespace string }

func (r *release) beyond(who, other reviewed) ([]string, error) {
	own, err := r.review(who)
	if err != nil {
		return nil, err
	}
	common, err := r.review(other)
	return slices.DeleteFunc(own, func(right string) bool { return slices.Contains(common, right) }), err
}

func (r *release) review(who reviewed) (rights []string, err error) {
	config := rest.CopyConfig(r.Config)
	config.Impersonate.UserName = who.user
	question := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: who.namespace}}
	answer, err := kubernetes.NewForConfigOrDie(config).AuthorizationV1().SelfSubjectRulesReviews().Create(r.t.Context(), question, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	for _, rule := range answer.Status.ResourceRules {
		for _, verb := range rule.Verbs {
			for _, resource := range rule.Resources {
				rights = append(rights, strings.Join(append([]string{verb, resource}, rule.ResourceNames...), " "))
			}
		}
	}
	return sorted(rights), nil
}

func (r *release) expectRights(component string, want ...string) {
	r.t.Helper()
	harness.EventuallyEqual(r.t, sorted(want), func() ([]string, error) { return r.rights(component) })
}

func isWrite(q sandbox.Request) bool   { return !slices.Contains(sandbox.Read, q.Verb) }
func succeeded(q sandbox.Request) bool { return q.Code < http.StatusMultipleChoices }
func forbidden(q sandbox.Request) bool { return q.Code == http.StatusForbidden }

func (r *release) audited(component string) []sandbox.Request {
	r.t.Helper()
	all, err := r.Requests(r.user(component))
	harness.Must(r.t, err)
	return all
}

// requests returns the rights behind a component's requests, from the nth on, that pass every test.
func (r *release) requests(component string, n int, tests ...func(sandbox.Request) bool) (rights []string) {
	r.t.Helper()
	for _, q := range r.audited(component)[n:] {
		if !slices.ContainsFunc(tests, func(test func(sandbox.Request) bool) bool { return !test(q) }) {
			rights = append(rights, q.Verb+" "+path.Join(q.Resource, q.Subresource))
		}
	}
	return sorted(rights)
}

func (r *release) checkReadOnlyRights() {
	want := []string{identify, "get nodes"}
	for _, kind := range kinds.All {
		resource := kind.Resource
		if kind.ID == pb.Kind_KIND_VOLCANO_CONFIG {
			resource += " volcano-controller-configmap"
		}
		want = append(want, "list "+resource, "watch "+resource)
	}
	r.expectRights("watcher", want...)
	r.expectRights("writer", identify)
	r.expectRights("topology")
	if refused := r.requests("watcher", 0, forbidden); len(refused) > 0 {
		r.t.Errorf("the watcher was refused %v", refused)
	}
	if *r.pods["topology"].Spec.AutomountServiceAccountToken {
		r.t.Error("the service is given a token")
	}
}

// allow stops the writer, upgrades the release to a value of write, and waits for the authorizer.
func (r *release) allow(write string) {
	r.t.Helper()
	r.pods["writer"].Stop()
	before, err := r.rights("writer")
	harness.Must(r.t, err)
	r.helm("upgrade", "--set=write={"+write+"}")
	harness.Eventually(r.t, func() error {
		now, err := r.rights("writer")
		if err == nil && slices.Equal(now, before) {
			return fmt.Errorf("the writer's rights are still %v", now)
		}
		return err
	})
}

// checkFeature makes a feature do every sort of write. Its rights must be exactly the
// writes that the API server saw, and the reads that the writer may need for them.
func (r *release) checkFeature(feature string) {
	exercise := exercises[feature]
	if exercise == nil {
		r.t.Fatalf("nothing exercises %s", feature)
	}
	r.allow(feature)
	n := len(r.audited("writer"))
	r.start("writer")
	exercise(r, func(writes ...string) {
		r.t.Helper()
		harness.Eventually(r.t, func() error {
			if refused := r.requests("writer", n, forbidden); len(refused) > 0 {
				r.t.Fatalf("with write=%s, the writer was refused %v", feature, refused)
			}
			return lacking(r.requests("writer", n, isWrite, succeeded), writes...)
		})
	})

	needed := []string{identify}
	for _, write := range r.requests("writer", n, isWrite, succeeded) {
		needed = append(needed, write)
		// It reads an object after a conflict, and an Event to see whether it was emitted before.
		verb, resource, _ := strings.Cut(strings.TrimSuffix(write, "/status"), " ")
		if verb != "create" || resource == "events" {
			needed = append(needed, "get "+resource)
		}
	}
	granted, err := r.rights("writer")
	harness.Must(r.t, err)
	if diff := cmp.Diff(sorted(needed), granted); diff != "" {
		r.t.Errorf("write=%s (-needed +granted):\n%s", feature, diff)
	}
	r.needed = append(r.needed, needed...)
}

func (r *release) checkAllFeatures() {
	r.allow("all,evictions")
	r.expectRights("writer", append(slices.Clone(r.needed), "create pods/eviction")...)
	r.allow("all")
	r.expectRights("writer", r.needed...)
	r.start("writer")
	if want := "--write=" + strings.Join(features(), ","); !slices.Contains(r.pods["writer"].Args, want) {
		r.t.Errorf("%v lacks %s", r.pods["writer"].Args, want)
	}
}
