package workload_test

import (
	"strings"
	"testing"

	"github.com/isoline-project/isoline/services/topology/workload"
)

// Any manifest is refused with its name, or gives a valid gang. The command line sends the
// service its Text, which must give the same gang.
func FuzzReadManifest(f *testing.F) {
	for _, name := range []string{"job", "jobset", "leaderworkerset", "pod", "statefulset", "volcano-job", "pytorchjob", "mpijob", "trainjob", "rayjob", "podcliqueset"} {
		f.Add(example(f, name+".yaml"))
	}
	f.Add(pod("p", "labels: &l {a: b}", "nodeSelector: *l, containers: [{name: c, resources: {limits: {memory: 100E, cpu: '1e-99'}}}]"))
	f.Add(job("j", "isoline.dev/gang-size: '2'", "parallelism: 2") + pod("p", "", containers))
	f.Add(object("v1", "PersistentVolumeClaim", "name: c", "resources: {requests: {storage: 1Gi}}") + object("apps/v1", "Deployment", "name: d", template))
	f.Fuzz(func(t *testing.T, text string) {
		m, err := workload.ReadManifest("file", strings.NewReader(text), "")
		if err != nil {
			if !strings.HasPrefix(err.Error(), "file: ") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		if err := m.Gang.Check(); err != nil {
			t.Error(err)
		}
		again, err := workload.ReadManifest("file", strings.NewReader(m.Text()), "")
		if err != nil {
			t.Fatalf("its text is refused: %v\n%s", err, m.Text())
		}
		if describe(again) != describe(m) {
			t.Errorf("its text gives %s, not %s", describe(again), describe(m))
		}
	})
}
