package cli_test

import (
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

// gateway leads to the API server as a user who may list everything, and do nothing else.
func (w *world) gateway(t *testing.T) *sandbox.Gateway {
	_, err := w.sb.Grant(t.Context(), "auditor", sandbox.Rule([]string{"list"}, "*"))
	harness.Must(t, err)
	gateway, err := w.sb.NewGateway("auditor")
	harness.Must(t, err)
	t.Cleanup(gateway.Close)
	return gateway
}

func (w *world) plugin(t *testing.T) {
	gateway, plugin := w.gateway(t), filepath.Join(t.TempDir(), "kubectl-isoline")
	harness.Must(t, os.Symlink(harness.Binary(t), plugin))
	result := harness.Command{Binary: plugin, Args: []string{"tree"}, Env: []string{"KUBECONFIG=" + gateway.Kubeconfig}}.Run(t)
	expect(t, result, 0, `\ACluster gateway\n`, `rack-1-1 +1 +2 +8/16 `, `rack-1-2 +1 +2 +16/16 `) // the busy pod is on the second page

	pages := map[string]int{}
	for _, e := range gateway.Exchanges() {
		if e.Method != http.MethodGet {
			t.Errorf("%s %s", e.Method, e.URL)
		} else if e.URL.Query().Has("limit") {
			pages[path.Base(e.URL.Path)]++
		}
	}
	want := map[string]int{"nodes": 1, "pods": 2, "hypernodes": 1, "configmaps": 1, "resourceslices": 1, "deviceclasses": 1}
	if diff := cmp.Diff(want, pages); diff != "" {
		t.Errorf("pages by resource (-want +got):\n%s", diff)
	}
}

func (w *world) forbidden(t *testing.T) {
	as := func(name string, resources ...string) func(args ...string) harness.Result {
		user, err := w.sb.Grant(t.Context(), name, sandbox.Rule([]string{"list"}, resources...))
		harness.Must(t, err)
		return func(args ...string) harness.Result {
			return harness.Run(t, append(args, "--kubeconfig", user.Kubeconfig)...)
		}
	}
	expect(t, as("no-pods", "nodes")("tree"), 2, `\Aisoline: .*not evaluated, because the answer depends on pods: .*forbidden`)

	run := as("viewer", "nodes", "pods", "jobs", "replicasets", "statefulsets")
	const notEvaluated = `\ANot evaluated: hypernodes.topology.volcano.sh, Volcano's ConfigMap, .*which you may not list\.\n`
	expect(t, run("tree"), 0, notEvaluated, `rack-1-1 +1 +2 +8/16 `)
	expect(t, run("tree", "-o", "slurm"), 0, `\ASwitchName=block-1 `, `^Not evaluated: hypernodes`)
	expect(t, run("place", "-f", w.job), 0, notEvaluated, `priorityclasses`, `Placed: 2 pods .*rack-1-2`)
	expect(t, run("place", "-f", w.job, "-o", "jsonpath={.notEvaluated[0]}"), 0, `\Ahypernodes`)
	if names := run("nodes", "-o", "name"); strings.Count(names.Stdout, "\n") != 4 || !strings.HasPrefix(names.Stderr, "Not evaluated: ") {
		t.Errorf("-o name gave %+v", names)
	}
	if result := run("place", "-f", w.job); strings.Contains(result.Stdout, "jobsets") {
		t.Errorf("a CRD that is not installed is named in:\n%s", result.Stdout)
	}

	expect(t, run("fit", "-f", w.withVolume), 2, `not evaluated, because the answer depends on (persistentvolume|\w+\.storage\.k8s\.io)`)
	expect(t, run("plan", "drain", "node/b1-r1-n1"), 2, `depends on poddisruptionbudgets.policy`)
	expect(t, run("diff"), 2, `not evaluated`)
}

func (w *world) failures(t *testing.T) {
	gateway := w.gateway(t)
	secondPage := func(code, times int) harness.Result {
		gateway.Refuse(func(r *http.Request) int {
			if !r.URL.Query().Has("continue") || times == 0 {
				return 0
			}
			times--
			return code
		})
		return harness.Run(t, "nodes", "--kubeconfig", gateway.Kubeconfig)
	}
	expect(t, secondPage(http.StatusTooManyRequests, 1), 0, `^b1-r1-n1 .* 0/8 `)
	for _, code := range []int{http.StatusNotFound, http.StatusGone, http.StatusInternalServerError} {
		expect(t, secondPage(code, 1), 2, `\Aisoline: cluster gateway at .*: cannot list pods: `)
	}
}

func (w *world) contexts(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "config")
	harness.Must(t, sandbox.WriteKubeconfig(kubeconfig, "east", map[string]sandbox.User{"east": w.sb.User, "west": w.sb.User}))
	config, err := clientcmd.LoadFromFile(kubeconfig)
	harness.Must(t, err)
	config.Contexts["west"].Namespace = "kube-public"
	harness.Must(t, clientcmd.WriteToFile(*config, kubeconfig))
	run := func(args ...string) harness.Result {
		return harness.Command{Args: args, Env: []string{"KUBECONFIG=" + kubeconfig}}.Run(t)
	}

	const where = "jsonpath={.cluster} {.pods[0].namespace}"
	expect(t, run("place", "-f", w.job, "--direct", "-o", where), 0, `\Aeast default\z`)
	expect(t, run("place", "-f", w.job, "--context", "west", "-o", where), 0, `\Awest kube-public\z`)
	expect(t, run("capacity", "-f", w.job, "--context", "east", "--context", "west"), 2, `choose one with -n`)
	expect(t, run("capacity", "-f", w.job, "--context", "east", "--context", "west", "-n", "default"), 0, `^2 gangs in all`)
}

func (w *world) devicesAndSlurm(t *testing.T) {
	harness.Must(t, w.sb.Apply(t.Context(), `
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: nics}
spec: {driver: nic.example.com, nodeName: b1-r2-n1, pool: {name: b1-r2-n1, generation: 1, resourceSliceCount: 1}, devices: [{name: nic-0}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: slurm}
data: {topology.conf: "SwitchName=leaf Nodes=b1-r1-n[1-2]"}
`))
	expect(t, harness.Run(t, "nodes", "--devices", "--kubeconfig", w.sb.Kubeconfig), 0, `^b1-r2-n1 +nic.example.com +nic-0 .* Free `)
	expect(t, harness.Run(t, "tree", "--slurm-configmap", "default/slurm", "--kubeconfig", w.sb.Kubeconfig), 0, `^leaf +1 +2 +8/16 `)

	user, err := w.sb.Grant(t.Context(), "no-claims", sandbox.Rule([]string{"list"}, "nodes", "pods", "resourceslices"))
	harness.Must(t, err)
	expect(t, harness.Run(t, "nodes", "--kubeconfig", user.Kubeconfig), 2, `depends on resourceclaims.resource.k8s.io`)
}
