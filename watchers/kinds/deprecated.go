// Package kinds forwards to the normalizers, which the watcher, the writer and the reader
// of dumps share.
//
// Deprecated: It is kept for the programs that import it, and gains nothing new.
package kinds

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type (
	// Kind is one kind of object and how to read it.
	Kind = kinds.Kind
	// Raw is an object of a custom kind, read no further than its metadata.
	Raw = kinds.Raw
	// RawList is a page of a custom kind.
	RawList = kinds.RawList
	// VolcanoSource is one discovery source in Volcano's ConfigMap.
	VolcanoSource = kinds.VolcanoSource
)

// These have the values of the normalizers' constants.
const (
	AppliedPlacement = kinds.AppliedPlacement
	FieldManager     = kinds.FieldManager
	MaxLevels        = kinds.MaxLevels
	VolcanoConfigKey = kinds.VolcanoConfigKey
)

// All is every kind that is read from an API server.
var All = kinds.All

// ByID returns a kind, or nil if it is not read from an API server.
func ByID(id pb.Kind) *Kind { return kinds.ByID(id) }

// ByGroupKind returns a kind, or nil if Isoline does not read it.
func ByGroupKind(gk schema.GroupKind) *Kind { return kinds.ByGroupKind(gk) }

// CheckLevels says why label keys cannot be levels, or returns nil.
func CheckLevels(keys []string) error { return kinds.CheckLevels(keys) }

// QuotaScale returns the unit in which a PodGroup's fact holds a resource.
func QuotaScale(name string) resource.Scale { return kinds.QuotaScale(name) }

// VolcanoSources returns the discovery sources in Volcano's ConfigMap.
func VolcanoSources(cm *corev1.ConfigMap) ([]VolcanoSource, error) { return kinds.VolcanoSources(cm) }
