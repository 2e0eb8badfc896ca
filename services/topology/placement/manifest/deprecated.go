// Package manifest reads the workloads that users have into a gang.
//
// Deprecated: Use package workload.
package manifest

import (
	"io"

	"github.com/isoline-project/isoline/services/topology/workload"
)

// MaxBytes is [workload.MaxManifestBytes].
const MaxBytes = workload.MaxManifestBytes

// Manifest is [workload.Manifest].
type Manifest = workload.Manifest

// Read is [workload.ReadManifest].
func Read(file string, r io.Reader, namespace string) (*Manifest, error) {
	return workload.ReadManifest(file, r, namespace)
}
