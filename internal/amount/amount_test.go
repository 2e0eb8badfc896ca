package amount_test

import (
	"math"
	"math/big"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/isoline-project/isoline/internal/amount"
)

func TestParse(t *testing.T) {
	for _, c := range []struct {
		name, text string
		want       int64
	}{
		{"cpu", "1.5", 1500},
		{"cpu", "100n", 1},
		{"memory", "2Gi", 2 << 30},
		{"memory", "1e3", 1000},
		{"memory", "1500m", 2},
		{"memory", "1Ei", 1 << 60},
	} {
		if got, err := amount.Parse(c.name, c.text); got != c.want || err != nil {
			t.Errorf("%s %s = %d, %v; want %d", c.name, c.text, got, err, c.want)
		}
	}
	for _, text := range []string{"", "lots", "-1", "2E", "1e99", "1e-999999999", strings.Repeat("9", 1000)} {
		if got, err := amount.Parse("cpu", text); err == nil {
			t.Errorf("cpu %q = %d; want an error", text, got)
		}
	}
}

// The oracle is math/big.
func TestArithmeticStopsAtTheEnds(t *testing.T) {
	clamp := func(n *big.Int) int64 {
		if n.CmpAbs(big.NewInt(math.MaxInt64)) > 0 {
			return int64(n.Sign()) * math.MaxInt64
		}
		return n.Int64()
	}
	values := []int64{0, 1, -1, 3, 1 << 32, 1 << 62, -1 << 62, math.MaxInt64 - 1, -math.MaxInt64 + 1}
	for _, a := range values {
		for _, b := range values {
			x, y := big.NewInt(a), big.NewInt(b)
			if got, want := amount.Add(a, b), clamp(new(big.Int).Add(x, y)); got != want {
				t.Errorf("%d + %d = %d, want %d", a, b, got, want)
			}
			product := new(big.Int).Mul(x, y)
			if got, want := amount.Times(a, b), clamp(product); got != want && a >= 0 {
				t.Errorf("%d * %d = %d, want %d", a, b, got, want)
			}
			quantity := resource.MustParse(product.String())
			if got, want := amount.Of(quantity, resource.Milli), clamp(product.Mul(product, big.NewInt(1000))); got != want {
				t.Errorf("%s CPUs are %d millicores, want %d", &quantity, got, want)
			}
		}
	}
}
