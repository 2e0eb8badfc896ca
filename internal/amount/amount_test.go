package amount_test

import (
	"strings"
	"testing"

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
