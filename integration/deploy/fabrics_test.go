package deploy

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/isoline-project/isoline/integration/harness"
)

// addFabrics puts gpu-1 in a UFM and in a topology.conf, and returns the values that let the watcher read both.
func (r *release) addFabrics() string {
	ufm := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, password, _ := request.BasicAuth(); password != "correct-horse" {
			http.Error(w, "no such login", http.StatusUnauthorized)
			return
		}
		_, _ = fmt.Fprint(w, `[{"description": "Computer IB Port", "system_name": "gpu-1", "peer_node_name": "leaf"}]`)
	}))
	r.t.Cleanup(ufm.Close)
	r.apply(fmt.Sprintf(`
apiVersion: v1
kind: Namespace
metadata: {name: netops}
---
apiVersion: v1
kind: Secret
metadata: {namespace: netops, name: ufm}
stringData: {username: isoline, password: correct-horse}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: netops, name: slurm}
data: {topology.conf: SwitchName=tor7 Nodes=gpu-1}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: netops, name: volcano}
data:
  volcano-controller.conf: |
    networkTopologyDiscovery:
    - {source: ufm, enabled: true, credentials: {secretRef: {namespace: netops, name: ufm}}, config: {endpoint: %q}}`, ufm.URL))
	return "--set=cluster.volcanoConfigMap=netops/volcano,cluster.ufmSecret=netops/ufm,cluster.slurmConfigMap=netops/slurm"
}

// checkFabricRights compares the rights in the fabrics' namespace with those elsewhere.
func (r *release) checkFabricRights() {
	for component, want := range map[string][]string{"watcher": {"get configmaps slurm", "get secrets ufm"}, "writer": nil} {
		harness.EventuallyEqual(r.t, want, func() ([]string, error) {
			return r.beyond(reviewed{r.user(component), "netops"}, reviewed{r.user(component), "default"})
		})
	}
}
