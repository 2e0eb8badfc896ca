// Package amount turns Kubernetes quantities into integers, and computes with those, without
// overflow and in bounded time.
package amount

import (
	"fmt"
	"math"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	// Max stands for every amount that is too large to count, and -Max for every such shortfall.
	Max = math.MaxInt64
	// MaxCapacity is the most that a node or volume is taken to have, so a request of [Max]
	// fits nowhere. A few such amounts can be added in an int64.
	MaxCapacity = 1 << 60

	maxLength = 128
)

// longExponent matches the quantities that take minutes to round, such as 1e-999999999.
var longExponent = regexp.MustCompile(`^[-+]?[0-9.]*[eE][-+]?\d{4,}$`)

// Scale returns the unit of a resource: millicores for CPU, and whole units for any other.
func Scale(name string) resource.Scale {
	if name == "cpu" {
		return resource.Milli
	}
	return 0
}

// Parse reads a quantity that no API server has checked, in the resource's [Scale], rounded
// up. It refuses one that is negative or above [MaxCapacity].
func Parse(name, text string) (int64, error) {
	quantity, err := Quantity(text)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	n := Of(quantity, Scale(name))
	if quantity.Sign() < 0 || n > MaxCapacity {
		return 0, fmt.Errorf("%s: %q is out of range", name, text)
	}
	return n, nil
}

// Quantity reads a quantity, unless it is too long to compute with.
func Quantity(text string) (resource.Quantity, error) {
	if len(text) > maxLength || longExponent.MatchString(text) {
		return resource.Quantity{}, fmt.Errorf("%.64q is out of range", text)
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil {
		return resource.Quantity{}, fmt.Errorf("%q is not a quantity", text)
	}
	return quantity, nil
}

// Of rounds a quantity up, and stops at [Max] and -Max, where ScaledValue would wrap.
func Of(q resource.Quantity, scale resource.Scale) int64 {
	size := q
	if q.Sign() < 0 {
		size = q.DeepCopy()
		size.Neg()
	}
	// The estimate comes first: an exact comparison allocates, and expands an exponent of any size.
	switch estimate := size.AsApproximateFloat64() * math.Pow10(-int(scale)); {
	case q.IsZero():
		return 0
	case estimate > 2*Max, estimate > Max/2 && size.Cmp(*resource.NewScaledQuantity(Max, scale)) >= 0:
		return int64(q.Sign()) * Max
	}
	return q.ScaledValue(scale)
}

// Add returns a+b, stopping at [Max] and -Max. If a is already at either, it stays there.
func Add(a, b int64) int64 {
	switch {
	case a == Max, a > -Max && b > 0 && a > Max-b:
		return Max
	case a <= -Max, b < 0 && a < -Max-b:
		return -Max
	}
	return a + b
}

// Times returns a request times n, stopping at [Max] and -Max. A negative request has
// overflowed before it was stored, and counts as Max.
func Times(request, n int64) int64 {
	switch {
	case n < 0:
		return -Times(request, -n)
	case n > 0 && (request < 0 || request > Max/n):
		return Max
	}
	return request * n
}
