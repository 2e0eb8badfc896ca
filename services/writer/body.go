package writer

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// write is a request body. It is sent as a create if the intent observed no object,
// and otherwise as a JSON merge patch, which touches only the fields that it has.
type write struct {
	body        body
	subresource string
	// evict asks for an eviction, which has no body.
	evict bool
}

// body is a pointer to a struct that embeds head.
type body interface{ header() *head }

// head begins every body. The writer fills in the identity and preconditions.
type head struct {
	APIVersion string   `json:"apiVersion,omitempty"`
	Kind       string   `json:"kind,omitempty"`
	Metadata   metadata `json:"metadata"`
}

func (h *head) header() *head { return h }

type metadata struct {
	Name            string `json:"name,omitempty"`
	Namespace       string `json:"namespace,omitempty"`
	UID             string `json:"uid,omitempty"`
	ResourceVersion string `json:"resourceVersion,omitempty"`

	// A nil value removes a label or annotation. The lists replace the object's whole.
	Labels          map[string]*string      `json:"labels,omitempty"`
	Annotations     map[string]*string      `json:"annotations,omitempty"`
	Finalizers      *[]string               `json:"finalizers,omitempty"`
	OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
}

// merge returns the labels or annotations that set some keys and remove others.
func merge(set map[string]string, remove ...string) map[string]*string {
	out := make(map[string]*string, len(set)+len(remove))
	for _, key := range remove {
		out[key] = nil
	}
	for key, value := range set {
		out[key] = &value
	}
	return out
}

// edit is a field of a merge patch. Nil leaves the field alone, and a pointer to nil removes it.
type edit[T any] = **T

// editTo returns the edit between two values of a field that is left out when zero.
func editTo[T comparable](was, is T) edit[T] {
	var zero T
	switch is {
	case was:
		return nil
	case zero:
		return new(*T)
	}
	return new(&is)
}

// editKeys returns the merge patch between two maps.
func editKeys[V comparable, Out any](was, is map[string]V, render func(string, V) *Out) map[string]*Out {
	patch := map[string]*Out{}
	for key := range was {
		if _, kept := is[key]; !kept {
			patch[key] = nil
		}
	}
	for key, value := range is {
		if old, ok := was[key]; !ok || old != value {
			patch[key] = render(key, value)
		}
	}
	return patch
}
