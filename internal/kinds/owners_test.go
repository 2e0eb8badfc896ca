package kinds

import (
	"bytes"
	"strings"
	"testing"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Each spec has PRIVATE wherever users put commands, settings and secrets. Those that
// are read also have KEPT in a field that bears on placement, which shows that they were.
func TestOwnersHoldNothingPrivate(t *testing.T) {
	const (
		env       = `env: [{name: PRIVATE, value: PRIVATE}], envFrom: [{secretRef: {name: PRIVATE}}]`
		container = `{name: c, image: PRIVATE, command: [PRIVATE], args: [PRIVATE], workingDir: PRIVATE, ` + env + `,
  volumeMounts: [{name: v, mountPath: PRIVATE}], readinessProbe: {exec: {command: [PRIVATE]}}, lifecycle: {preStop: {exec: {command: [PRIVATE]}}}}`
		meta    = `metadata: {name: x, annotations: {example.com/note: PRIVATE, kubectl.kubernetes.io/last-applied-configuration: PRIVATE}}`
		claim   = `{` + meta + `, spec: {storageClassName: fast}}`
		podSpec = `{nodeSelector: {pool: KEPT}, containers: [` + container + `], initContainers: [` + container + `],
  serviceAccountName: PRIVATE, imagePullSecrets: [{name: PRIVATE}], hostAliases: [{hostnames: [PRIVATE]}],
  volumes: [{name: a, secret: {secretName: PRIVATE}}, {name: b, csi: {driver: d, volumeAttributes: {token: PRIVATE}}},
    {name: c, ephemeral: {volumeClaimTemplate: ` + claim + `}},
    {name: d, rbd: {image: i, user: PRIVATE, keyring: PRIVATE, secretRef: {name: PRIVATE}}},
    {name: e, iscsi: {iqn: q, initiatorName: PRIVATE, secretRef: {name: PRIVATE}}}]}`
		pod    = `{` + meta + `, spec: ` + podSpec + `}`
		job    = `{` + meta + `, spec: {template: ` + pod + `}}`
		jobSet = `{replicatedJobs: [{name: a, template: ` + job + `}], volumeClaimPolicies: [{templates: [` + claim + `]}]}`
		group  = `{groupName: g, rayStartParams: {redis-password: PRIVATE}, template: ` + pod + `}`
		ray    = `{headGroupSpec: ` + group + `, workerGroupSpecs: [` + group + `], autoscalerOptions: {command: [PRIVATE], ` + env + `},
  gcsFaultToleranceOptions: {redisAddress: PRIVATE, redisPassword: {value: PRIVATE}, storage: {subPath: PRIVATE}}, historyServerOptions: {collectorOptions: {` + env + `}}}`
		runtime = `{mlPolicy: {torch: {envInjection: PRIVATE}, mpi: {sshAuthMountPath: PRIVATE}}, template: {` + meta + `, spec: ` + jobSet + `}}`
	)
	specs := map[pb.Kind]string{
		pb.Kind_KIND_CRON_JOB:          `{jobTemplate: ` + job + `}`,
		pb.Kind_KIND_JOB_SET:           jobSet,
		pb.Kind_KIND_LEADER_WORKER_SET: `{leaderWorkerTemplate: {leaderTemplate: ` + pod + `, workerTemplate: ` + pod + `, volumeClaimTemplates: [` + claim + `]}}`,
		pb.Kind_KIND_VOLCANO_JOB:       `{plugins: {ssh: [PRIVATE]}, volumes: [{mountPath: PRIVATE}], tasks: [{template: ` + pod + `}]}`,
		pb.Kind_KIND_PY_TORCH_JOB:      `{elasticPolicy: {rdzvConf: [{key: k, value: PRIVATE}]}, pytorchReplicaSpecs: {Master: {template: ` + pod + `}, Worker: {template: ` + pod + `}}}`,
		pb.Kind_KIND_MPI_JOB:           `{sshAuthMountPath: PRIVATE, mpiReplicaSpecs: {Launcher: {template: ` + pod + `}, Worker: {template: ` + pod + `}}}`,
		pb.Kind_KIND_TRAIN_JOB:         `{trainer: {command: [PRIVATE], ` + env + `}, initializer: {model: {storageUri: PRIVATE}}}`,
		pb.Kind_KIND_RAY_CLUSTER:       ray,
		pb.Kind_KIND_RAY_JOB:           `{entrypoint: PRIVATE, runtimeEnvYAML: PRIVATE, rayClusterSpec: ` + ray + `}`,
		pb.Kind_KIND_POD_CLIQUE_SET:    `{template: {cliques: [{name: a, spec: {podSpec: ` + podSpec + `}}]}}`,
		pb.Kind_KIND_POD_GANG:          `{podgroups: [{name: KEPT, podReferences: [{name: PRIVATE}]}]}`,

		pb.Kind_KIND_TRAINING_RUNTIME:         runtime,
		pb.Kind_KIND_CLUSTER_TRAINING_RUNTIME: runtime,
		pb.Kind_KIND_COSCHEDULING_POD_GROUP:   `{minResources: {KEPT: 1}, other: PRIVATE}`,
		pb.Kind_KIND_KAI_POD_GROUP:            `{subGroups: [{name: KEPT}], other: PRIVATE}`,
		pb.Kind_KIND_KUBERNETES_POD_GROUP:     `{schedulingConstraints: {topology: [{key: KEPT}]}, other: PRIVATE}`,
	}
	for _, kind := range Owners {
		if specs[kind.ID] == "" {
			t.Errorf("%s: this test has no spec for it", kind.ID)
			continue
		}
		f := factOf(t, kind.ID, `{`+meta+`, status: {message: PRIVATE}, spec: `+specs[kind.ID]+`}`)
		if wire, _, err := fact.Encode(f); err != nil || f.Malformed != "" || bytes.Contains(wire, []byte("PRIVATE")) {
			t.Errorf("%s: %q, %v", kind.ID, wire, err)
		}
		if spec := f.GetWorkload().GetSpec(); spec != "" && !strings.Contains(spec, "KEPT") {
			t.Errorf("%s: its spec was not read: %s", kind.ID, spec)
		}
	}
}
