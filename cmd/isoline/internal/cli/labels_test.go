package cli

import (
	"strings"
	"testing"
)

func TestClusterLabels(t *testing.T) {
	var l clusterLabels
	for _, text := range []string{"", "east:region=us, stage=prod", "region=eu,east:example.com/gpu="} {
		if err := l.Set(text); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
	}
	for cluster, want := range map[string]string{"east": "example.com/gpu=,region=us,stage=prod", "west": "region=eu,stage=prod"} {
		if got := l.of(cluster).String(); got != want {
			t.Errorf("%s has %s, want %s", cluster, got, want)
		}
	}
	if err := l.check([]string{"east", "west"}); err != nil {
		t.Error(err)
	}
	if err := l.check([]string{"west"}); err == nil || !strings.Contains(err.Error(), "no cluster east") {
		t.Errorf("labels for a cluster that is not there give %v", err)
	}
	for _, text := range []string{"region", "east:", "East:region=us", ":region=us", "region=us:east", "a b=c"} {
		if err := l.Set(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}
