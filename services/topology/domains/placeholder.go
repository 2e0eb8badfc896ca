package domains

import (
	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/services/topology/model"
)

// placeholder is what OCI writes when its metadata service gives no answer.
const placeholder = "no-imds-data"

// IsPlaceholder reports whether a label value only says that the platform does not know
// where the node is. Such a node is in no domain of that level.
func IsPlaceholder(value string) bool { return value == placeholder }

// Labelled returns the nodes that have a label key with a value that is no placeholder.
func Labelled(state *model.State, key string) *roaring.Bitmap {
	return roaring.AndNot(state.WithKey(key), state.WithLabel(key, placeholder))
}
