package podgroups

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
)

// The API server admits any text as the UID in an owner reference.
func badOwners(t *testing.T, s space) {
	var long strings.Builder // random, since Postgres would compress a repeated letter
	for long.Len() < 6000 {
		long.WriteString(strings.ToLower(rand.Text()))
	}
	for name, uid := range map[string]string{"long": long.String(), "nul": "a\x00b"} {
		pod := barePod(name, nil)
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Unknown", Name: "x", UID: types.UID(uid), Controller: new(true)}}
		s.apply(pod)
		s.warned(name, "InvalidOwner", "the pod gets no group")
	}
	s.shows("status", "the pod gets no group")

	s.apply(barePod("good", nil))
	for pod, write := range map[string]string{"good": "join podgroup-", "long": "emit event InvalidOwner", "nul": "emit event InvalidOwner"} {
		harness.Eventually(t, func() error {
			if out := s.Query("history", "pod/"+s.name+"/"+pod).Stdout; !strings.Contains(out, write) {
				return fmt.Errorf("the history of %s lacks %q:\n%s", pod, write, out)
			}
			return nil
		})
	}
	equal(t, "groups", 1, len(s.groups()))
}

func unknownTierName(_ *testing.T, s space) {
	s.apply(barePod("misspelt", keys{"isoline.dev/highest-tier-name": "rakc"}))
	const text = `"rakc" is the tierName of no HyperNode`
	s.warned("misspelt", "TopologyUnlimited", text)
	s.shows("status", text)
	s.settled(1, 1)
}

// The API server drops a field that its CRD lacks, so the group can never be as Isoline wants it.
func olderCRD(t *testing.T, s space) {
	const field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/networkTopology/properties/highestTierName"
	definitions := s.Sandbox.Dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	_, err := definitions.Patch(t.Context(), "podgroups.scheduling.volcano.sh", types.JSONPatchType, []byte(`[{"op": "remove", "path": "`+field+`"}]`), metav1.PatchOptions{})
	harness.Must(t, err)
	harness.Eventually(t, func() error {
		return s.refuses(`{"networkTopology": {"highestTierName": "rack"}}`, "unknown field")
	})

	s.apply(barePod("tiered", keys{"isoline.dev/highest-tier-name": "rack"}))
	s.settled(1, 1)
	s.warned("tiered", "PodGroupRefused", "changed nothing")
	s.shows("status", "changed nothing")
}
