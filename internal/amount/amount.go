// Package amount reads Kubernetes quantities that no API server has checked.
package amount

import (
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	maxLength = 64
	// limit leaves room to add and subtract a few amounts in an int64.
	limit = 1 << 60
)

// longExponent finds the quantities that take minutes to round, such as 1e-999999999.
var longExponent = regexp.MustCompile(`[eE][-+]?\d{3}`)

// Parse gives a quantity of CPU in millicores and any other in whole units,
// rounded up. It refuses one that is negative or above 2^60.
func Parse(name, text string) (int64, error) {
	if len(text) > maxLength || longExponent.MatchString(text) {
		return 0, fmt.Errorf("%s: %.*q is out of range", name, maxLength, text)
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil {
		return 0, fmt.Errorf("%s: %q is not a quantity", name, text)
	}
	var scale resource.Scale
	if name == "cpu" {
		scale = resource.Milli
	}
	if quantity.Sign() < 0 || quantity.Cmp(*resource.NewScaledQuantity(limit, scale)) > 0 {
		return 0, fmt.Errorf("%s: %q is out of range", name, text)
	}
	return quantity.ScaledValue(scale), nil
}
