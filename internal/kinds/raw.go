package kinds

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Raw is an object of a custom kind, read no further than its metadata. So one that is
// malformed spoils no list, and a large one is never spread out into maps.
type Raw struct {
	metav1.PartialObjectMetadata
	whole []byte
}

// UnmarshalJSON implements [encoding/json.Unmarshaler].
func (r *Raw) UnmarshalJSON(data []byte) error {
	r.whole = slices.Clone(data)
	return kjson.Unmarshal(data, &r.PartialObjectMetadata)
}

// DeepCopyObject implements [runtime.Object].
func (r *Raw) DeepCopyObject() runtime.Object { return &Raw{*r.DeepCopy(), r.whole} }

// RawList is a page of a custom kind.
type RawList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Raw `json:"items"`
}

// DeepCopyObject implements [runtime.Object].
func (l *RawList) DeepCopyObject() runtime.Object {
	out := &RawList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		out.Items = append(out.Items, Raw{*item.DeepCopy(), item.whole})
	}
	return out
}
