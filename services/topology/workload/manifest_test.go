package workload_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/isoline-project/isoline/services/topology/workload"
)

const (
	containers = `containers: [{name: c, image: i}]`
	template   = `template: {spec: {` + containers + `}}`
)

func pod(name, meta, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, %s}, spec: {%s}}\n", name, meta, spec)
}

func annotated(name, annotations string) string {
	return pod(name, "annotations: {"+annotations+"}", containers)
}

func object(apiVersion, kind, meta, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {%s}, spec: {%s}}\n", apiVersion, kind, meta, spec)
}

func job(name, annotations, spec string) string {
	return object("batch/v1", "Job", "name: "+name+", annotations: {"+annotations+"}", spec+", "+template)
}

func example(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("../../../deploy/examples/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReplacer("fabric.topograph.run/tier-1", "block", "fabric.topograph.run/tier-0", "rack").Replace(string(data))
}

// describe gives levels as [required preferred], and the first and last members as rank=name. A member
// is followed by the levels of its subgroups in braces, and by a question mark if it is optional.
func describe(m *workload.Manifest) string {
	levels := func(l workload.Levels) string {
		if l == (workload.Levels{}) {
			return ""
		}
		return strings.ReplaceAll(fmt.Sprintf("[%s %s]", l.Required, l.Preferred), "tier 0", "-")
	}
	words := []string{levels(m.Gang.Levels)}
	for _, role := range m.Gang.Roles {
		words = append(words, role.Name+levels(role.Levels)+role.Group)
		for _, slice := range role.Slices {
			words = append(words, fmt.Sprintf("/%d%s", slice.Size, levels(slice.Levels)))
		}
		for i, member := range role.Members {
			if i == 0 || i == len(role.Members)-1 {
				word := fmt.Sprintf("%d=%s", member.Rank, member.Name)
				for _, subgroup := range member.Subgroups {
					if subgroup.Levels != (workload.Levels{}) {
						word += "{" + subgroup.Name + levels(subgroup.Levels) + "}"
					}
				}
				if member.Optional {
					word += "?"
				}
				words = append(words, word)
			}
		}
	}
	words = append(append(words, m.NotEvaluated...), m.Warnings...)
	return strings.TrimSpace(strings.Join(words, " "))
}

func TestRead(t *testing.T) {
	const (
		inGang         = "isoline.dev/gang: g, isoline.dev/gang-size: '5'"
		onlyItsOwnPods = "leader 0=l-0{subgroup 0 of group 0[rack -]} main 0=p worker 0=l-0-1{subgroup 0 of group 0[rack -]} 2=l-0-3{subgroup 1 of group 0[rack -]}"
	)
	podInGang := annotated("p", inGang)
	leaderWorkersInGang := object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet",
		"name: l, annotations: {leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology: rack}",
		"leaderWorkerTemplate: {size: 4, subGroupPolicy: {subGroupSize: 2}, workerTemplate: {metadata: {annotations: {"+inGang+"}}, spec: {"+containers+"}}}")
	for name, c := range map[string]struct{ text, want string }{
		"a Job":         {example(t, "job.yaml"), "[block rack] train 0=train-0 7=train-7"},
		"a StatefulSet": {example(t, "statefulset.yaml"), "store 0=store-0 2=store-2"},
		"a JobSet is sliced by Job": {example(t, "jobset.yaml"),
			"[block -] coordinator 0=pretrain-coordinator-0-0 workers /4[rack -] 0=pretrain-workers-0-0 11=pretrain-workers-2-3"},
		"a LeaderWorkerSet's level is for each group": {example(t, "leaderworkerset.yaml"),
			"leader 0=serve-0{0[rack -]} 1=serve-1{1[rack -]} worker 0=serve-0-1{0[rack -]} 5=serve-1-3{1[rack -]}"},
		"a Volcano Job":                {example(t, "volcano-job.yaml"), "[tier 2 -] worker /4[tier 1 -] 0=finetune-worker-0 7=finetune-worker-7"},
		"completions cap a Job":        {job("j", "", "parallelism: 9, completions: 2"), "j 0=j-0 1=j-1"},
		"a Job runs one pod at a time": {job("j", "", "completions: 9"), "j 0=j-0"},
		"a Deployment":                 {object("apps/v1", "Deployment", "name: d", "replicas: 12, "+template), "d 0=d-0 11=d-11"},
		"a ReplicaSet":                 {object("apps/v1", "ReplicaSet", "generateName: r-", template), "r-1 0=r-1-0"},
		"ordinals need not start at 0": {object("apps/v1", "StatefulSet", "name: s", "replicas: 2, ordinals: {start: 5}, "+template), "s 0=s-5 1=s-6"},
		"CRLF and a byte order mark":   {"\ufeff" + strings.ReplaceAll(example(t, "job.yaml"), "\n", "\r\n"), "[block rack] train 0=train-0 7=train-7"},

		"Kueue's levels are the role's": {job("j", "kueue.x-k8s.io/podset-preferred-topology: rack", "parallelism: 2"), "j[- rack] 0=j-0 1=j-1"},
		"Kueue's nested slices": {
			job("j", `kueue.x-k8s.io/podset-slice-required-topology-constraints: '[{"topology":"block","size":4},{"topology":"rack","size":2}]'`, "parallelism: 8"),
			"j /4[block -] /2[rack -] 0=j-0 7=j-7"},
		"Kueue's index label and offset": {
			pod("a", "labels: {i: '2'}, annotations: {kueue.x-k8s.io/pod-group-pod-index-label: i, kueue.x-k8s.io/pod-index-offset: '1'}", containers) +
				pod("b", "labels: {i: '1'}", containers),
			"main 0=b 1=a"},
		"KAI's levels and segments": {
			job("j", "kai.scheduler/topology-required-placement: block, kai.scheduler/segment-size: '2', kai.scheduler/segment-topology-preferred-placement: rack", "parallelism: 4"),
			"[block -] j /2[- rack] 0=j-0 3=j-3"},
		"Volcano's hard tier": {annotated("p", "volcano.sh/network-topology-highest-tier: '2'"), "[tier 2 -] main 0=p"},
		"Volcano's soft tier": {annotated("p", "volcano.sh/network-topology-highest-tier: '2', volcano.sh/network-topology-mode: soft"), "main 0=p"},
		"Isoline's roles, ranks and slices": {
			annotated("a", "isoline.dev/role: w, isoline.dev/rank: '1', isoline.dev/slice-size: '2', isoline.dev/slice-level: rack") +
				annotated("b", "isoline.dev/role: w, isoline.dev/rank: '0'"),
			"w /2[rack -] 0=b 1=a"},
		"a repeated rank drops them all": {annotated("b", "isoline.dev/rank: '7'") + annotated("a", "isoline.dev/rank: '7'"), "main 0=a 1=b"},
		"roles that differ keep their own levels": {
			annotated("a", "isoline.dev/role: a, isoline.dev/required-level: rack") + annotated("b", "isoline.dev/role: b"), "a[rack -] 0=a b 0=b"},
		"a level confines its own Job, though another states the same": {
			job("a", "isoline.dev/required-level: rack", "parallelism: 1") + job("b", "isoline.dev/required-level: rack", "parallelism: 1"), "a 0=a-0{0[rack -]} b 0=b-0{1[rack -]}"},
		"or another level": {
			job("a", "isoline.dev/required-level: rack", "parallelism: 1") + job("b", "isoline.dev/required-level: block", "parallelism: 1"),
			"a 0=a-0{0[rack -]} b 0=b-0{1[block -]}"},

		"a CronJob's annotations reach its pods": {example(t, "cronjob.yaml"), "[rack -] nightly 0=nightly-0 3=nightly-3"},
		"a PodGroup is a floor":                  {example(t, "podgroup.yaml"), "[rack -] tune 0=tune-0? 5=tune-5?"},
		"a Job's own scheduling": {
			job("j", "", "parallelism: 3, scheduling: {schedulingPolicy: {gang: {minCount: 2}}, schedulingConstraints: {topology: [{key: rack}]}}"), "[rack -] j 0=j-0? 2=j-2?"},
		"a Job's minCount defaults to all": {job("j", "", "parallelism: 3, scheduling: {schedulingPolicy: {gang: {}}}"), "j 0=j-0 2=j-2"},
		"Kubernetes' PodGroup": {
			object("scheduling.k8s.io/v1beta1", "PodGroup", "name: g", "schedulingPolicy: {gang: {minCount: 2}}, schedulingConstraints: {topology: [{key: rack}]}") +
				pod("a", "", "schedulingGroup: {podGroupName: g}, "+containers) + pod("b", "", "schedulingGroup: {podGroupName: g}, "+containers),
			"[rack -] main 0=a 1=b"},
		"its parent is not evaluated": {
			object("scheduling.k8s.io/v1alpha3", "PodGroup", "name: g", "parentCompositePodGroupName: all, schedulingPolicy: {basic: {}}") +
				pod("a", "", "schedulingGroup: {podGroupName: g}, "+containers),
			`main 0=a the CompositePodGroup "all"`},
		"nor is one that is missing": {
			pod("a", "", "schedulingGroup: {podGroupName: g}, "+containers), "main 0=a PodGroup g, which is neither in the manifest nor in the cluster"},
		"KAI's last segment may be short": {
			job("j", "kai.scheduler/segment-size: '2', kai.scheduler/segment-topology-required-placement: rack", "parallelism: 3"), "j /2[rack -] 0=j-0 2=j-2"},
		"Volcano's mode in any case": {annotated("p", "volcano.sh/network-topology-highest-tier: '2', volcano.sh/network-topology-mode: Hard"), "[tier 2 -] main 0=p"},
		"a Namespace gives a default level": {
			object("v1", "Namespace", "name: default, annotations: {isoline.dev/default-required-level: rack}", "") + job("j", "", "parallelism: 2"), "[rack -] j 0=j-0 1=j-1"},
		"but not to a gang that has one": {
			object("v1", "Namespace", "name: default, annotations: {isoline.dev/default-required-level: rack}", "") + job("j", "isoline.dev/preferred-level: block", "parallelism: 2"),
			"[- block] j 0=j-0 1=j-1"},
		"a JobSet's rank counts on through its Jobs": {
			object("jobset.x-k8s.io/v1alpha2", "JobSet", "name: s", "replicatedJobs: [{name: w, replicas: 2, template: {spec: {parallelism: 4, "+template+"}}}]"),
			"w 0=s-w-0-0 7=s-w-1-3"},
		"a label that should be an annotation": {
			pod("p", "labels: {isoline.dev/required-level: rack}", containers),
			"main 0=p isoline.dev/required-level is a label here, and Isoline reads it only as an annotation"},

		"a gang's name belongs on the pods": {
			job("j", "isoline.dev/gang: g", "parallelism: 1"), "j 0=j-0 isoline.dev/gang has no effect on a workload; put it in the pod template"},
		"a quota is charged for all the gangs of a file": {
			"{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: 3}}, status: {hard: {pods: 3}}}\n" + job("a", "", "parallelism: 2") + job("b", "", "parallelism: 2"),
			"a 0=a-0 1=a-1 b 0=b-0 1=b-1 whether the pods can be created: the ResourceQuota q has 0 of its 3 pods in use, and 4 more are needed"},
		"a quota for the default priority class counts pods that name none": {
			"{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: usual}, value: 5, globalDefault: true}\n" +
				object("v1", "ResourceQuota", "name: q", "hard: {pods: 1}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [usual]}]}") +
				job("j", "", "parallelism: 2"),
			"j 0=j-0 1=j-1 whether the pods can be created: the ResourceQuota q has 0 of its 1 pods in use, and 2 more are needed"},
		"workloads of different kinds may share a name": {
			job("db", "", "parallelism: 1") + object("apps/v1", "StatefulSet", "name: db", template) + object("apps/v1", "Deployment", "name: db", template),
			"db 0=db-job-0 db/db 0=db-0 db/db/db 0=db-replicaset-0"},
		"in a named gang, a LeaderWorkerSet's subgroups confine only its own pods": {leaderWorkersInGang + podInGang, onlyItsOwnPods},
		"whichever comes first": {podInGang + leaderWorkersInGang, onlyItsOwnPods},
		"a subgroup may lack pods": {
			object("scheduling.run.ai/v2alpha2", "PodGroup", "name: g", "subGroups: [{name: a, minMember: 2}]") +
				pod("p", "labels: {kai.scheduler/subgroup-name: a}, annotations: {pod-group-name: g}", containers),
			`a 0=p PodGroup g needs 2 pods of "a" to start, but the answer is for the 1 in the manifest`},
		"a Job may run in another cluster": {
			job("j", "", "managedBy: kueue.x-k8s.io/multikueue"), `j 0=j-0 managedBy "kueue.x-k8s.io/multikueue", which may run it in another cluster`},
		"but not under its own controller": {job("j", "", "managedBy: kubernetes.io/job-controller"), "j 0=j-0"},
		"a JobSet may too": {
			object("jobset.x-k8s.io/v1alpha2", "JobSet", "name: s", "managedBy: example.com/c, replicatedJobs: [{name: w, template: {spec: {"+template+"}}}]"),
			`w 0=s-w-0-0 managedBy "example.com/c", which may run it in another cluster`},
		"KAI's queue is not evaluated": {pod("p", "labels: {kai.scheduler/queue: team}", containers), `main 0=p the quota of KAI's queue "team"`},
		"nor is Volcano's": {
			object("batch.volcano.sh/v1alpha1", "Job", "name: v", "queue: team, tasks: [{name: t, replicas: 1, "+template+"}]"),
			`t 0=v-t-0 the quota and node groups of Volcano's queue "team"`},
		"a JobSet's node-selector goes only with its own exclusive-topology": {
			object("jobset.x-k8s.io/v1alpha2", "JobSet", "name: s, annotations: {alpha.jobset.sigs.k8s.io/node-selector: 'true'}",
				"replicatedJobs: [{name: w, template: {metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}}, spec: {"+template+"}}}]"),
			"w 0=s-w-0-0{w/s-w-0[rack -]}"},

		"unknown kinds are named": {
			annotated("p", "") + object("v1", "Service", "name: s", "") + object("example.com/v1", "Notebook", "name: r", ""),
			"main 0=p the manifest's Notebook (example.com/v1)"},
		"a runtime class is not evaluated": {pod("p", "", "runtimeClassName: kata, "+containers), `main 0=p the overhead and node selector of RuntimeClass "kata"`},
	} {
		t.Run(name, func(t *testing.T) {
			m, err := workload.ReadManifest("f.yaml", strings.NewReader(c.text), "")
			if err != nil {
				t.Fatal(err)
			}
			if got := describe(m); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
			if again, err := workload.ReadManifest("text", strings.NewReader(m.Text()), ""); err != nil || describe(again) != c.want {
				t.Errorf("its text reads differently: %v", err)
			}
		})
	}
}

func TestDefaults(t *testing.T) {
	m, err := workload.ReadManifest("f.yaml", strings.NewReader(pod("p", "", `hostNetwork: true, resources: {limits: {cpu: 9, memory: 5}},
  containers: [{name: c, ports: [{containerPort: 80}], resources: {requests: {cpu: 1}, limits: {cpu: 2, nvidia.com/gpu: 8}}}]`)), "team")
	if err != nil {
		t.Fatal(err)
	}
	p, _ := m.Pod()
	if got, want := fmt.Sprintf("%s %v %d", p.Namespace, p.Spec.Requests, p.Spec.HostPorts[0].Port), "team map[cpu:1000 memory:5 nvidia.com/gpu:8] 80"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAJobSetNumbersItsJobsInAllAndByGroup(t *testing.T) {
	jobs := func(name, more string) string {
		return "{name: " + name + ", " + more + " template: {spec: {" + template + "}}}"
	}
	m := mustRead(t, object("jobset.x-k8s.io/v1alpha2", "JobSet", "name: s", "replicatedJobs: ["+jobs("a", "replicas: 2,")+", "+jobs("b", "groupName: g,")+", "+jobs("c", "")+"]"))
	var got []string
	for _, role := range m.Gang.Roles {
		for _, member := range role.Members {
			label := func(key string) string { return member.Labels["jobset.sigs.k8s.io/"+key] }
			got = append(got, label("job-global-index")+":"+label("group-name")+"/"+label("job-group-index"))
		}
	}
	if want := "0:default/0 1:default/1 2:g/0 3:default/2"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestErrors(t *testing.T) {
	requests := func(list string) string {
		return pod("p", "", "containers: [{name: c, resources: {requests: {"+list+"}}}]")
	}
	for _, c := range []struct{ text, want string }{
		{"", "f.yaml: the file is empty"},
		{object("v1", "Service", "name: s", ""), "f.yaml: it holds no Pod, Job,"},
		{annotated("p", "") + object("example.com/v1", "Notebook", "name: lab", template), `document 2 (Notebook "lab"): field kind: Notebook (example.com/v1) has pods, and is not a Pod, Job,`},
		{object("jobset.x-k8s.io/v1alpha2", "JobSet", "name: s", "replicatedJobs: [{name: a, dependsOn: [{name: b, status: Ready}], template: {spec: {"+template+"}}}]"),
			`field spec.replicatedJobs[0].dependsOn[0].name: "b" is not an earlier replicated Job`},
		{object("jobset.x-k8s.io/v1alpha2", "JobSet", "name: s", "replicatedJobs: [{name: a, replicas: 0, template: {spec: {"+template+"}}}, {name: a, dependsOn: [{name: a, status: Complete}], template: {spec: {"+template+"}}}]"),
			"field spec.replicatedJobs[1].name is missing or repeated"},
		{object("scheduling.run.ai/v2alpha2", "PodGroup", "name: g", "subGroups: [{name: a, parent: b}, {name: b, parent: c}, {name: c, parent: b}]") + annotated("p", "pod-group-name: g"),
			`the parents of "a" are missing, or more than 8 deep`},
		{object("apps/v1", "DaemonSet", "name: d", ""), "f.yaml: field kind: DaemonSet (apps/v1) is not a Pod, Job,"},
		{object("batch/v2", "Job", "name: j", ""), "field apiVersion: only batch/v1 is read"},
		{object("batch/v1", "Job", "", template), "field metadata.name is missing"},
		{annotated("p", "") + pod("q", "", "nodeSelecter: {a: b}, "+containers), `f.yaml: document 2 (Pod "q"): field spec.nodeSelecter is unknown`},
		{annotated("p", "") + annotated("p", ""), "there is already a pod named p"},
		{pod("p", "", ""), "field spec.containers is missing"},
		{requests("cpu: lots"), `field spec.containers[0].resources.requests.cpu: "lots" is not a quantity`},
		{requests("cpu: -1"), `requests.cpu: "-1" is not a quantity`},
		{requests("cpu: '1e999999999'"), `requests.cpu: "1e999999999" is not a quantity`},
		{object("v1", "Pod", "name: p", containers+"}, status: {containerStatuses: [{allocatedResources: {cpu: '1e-999999999'}}]"), "a quantity is out of range"},
		{pod("p", "annotations: {a: &a "+strings.Repeat("x", 1<<20)+"}, finalizers: ["+strings.Repeat("*a,", 200)+"]", containers), "with its aliases expanded, the file is larger than the limit of 3 MiB"},
		{job("j", "", "parallelism: many"), "field spec.parallelism: expected int32, found string"},
		{job("j", "", "parallelism: -1"), "field spec.parallelism: -1 is negative"},
		{job("j", "", "parallelism: 0"), "it asks for no pods"},
		{job("j", "", "parallelism: 2000000000"), "field spec.parallelism: 2000000000 is more than the limit of 20000 pods"},
		{object("jobset.x-k8s.io/v1alpha2", "JobSet", "name: s", "replicatedJobs: [{name: a, replicas: 20000, template: {spec: {parallelism: 20000, "+template+"}}}]"),
			"more than the limit of 20000 pods"},
		{object("jobset.x-k8s.io/v1alpha2", "JobSet", "name: s", "replicatedJobs: [{name: a, template: {spec: {paralelism: 2}}}]"),
			"field spec.replicatedJobs[0].template.spec.paralelism is unknown"},
		{object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "name: l", ""), "field spec.leaderWorkerTemplate.workerTemplate is missing"},
		{object("batch.volcano.sh/v1alpha1", "Job", "name: v", "networkTopology: {mode: firm}"), `field spec.networkTopology.mode: "firm" is not hard or soft`},
		{pod("p", "", containers+", affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Like}]}]}}}"),
			"field spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchExpressions[0].operator"},
		{pod("p", "", containers+", affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{}]}}"), "Execution[0].topologyKey is missing"},
		{pod("p", "", containers+", topologySpreadConstraints: [{topologyKey: z}]"), "field spec.topologySpreadConstraints[0].maxSkew must be 1 or more"},
		{annotated("p", "isoline.dev/required-level: 'a b'"), `annotation isoline.dev/required-level: "a b" is not a label key`},
		{annotated("p", "isoline.dev/rank: first"), `annotation isoline.dev/rank: "first" is not a whole number`},
		{annotated("p", "isoline.dev/slice-level: rack"), "annotation isoline.dev/slice-level: it needs isoline.dev/slice-size"},
		{annotated("p", "volcano.sh/network-topology-highest-tier: high"), `"high" is not a positive whole number`},
		{job("j", "isoline.dev/slice-level: rack, isoline.dev/slice-size: '2'", "parallelism: 3"), `role "j": slice size 2 does not divide its 3 pods`},
		{annotated("a", "isoline.dev/required-level: rack") + annotated("b", "isoline.dev/required-level: block"), `pods say both "rack" and "block"`},
		{annotated("p", "") + "#" + strings.Repeat("x", workload.MaxManifestBytes), "larger than the limit of 3 MiB"},
		{object("batch.volcano.sh/v1alpha1", "Job", "name: v", "x: "+strings.Repeat("[", 99)+strings.Repeat("]", 99)), "nested more than 64 deep"},
	} {
		if _, err := workload.ReadManifest("f.yaml", strings.NewReader(c.text), ""); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.200s\ngot  %v\nwant %s", c.text, err, c.want)
		}
	}
}

func BenchmarkRead(b *testing.B) {
	for name, text := range map[string]string{"pods=1": annotated("p", ""), "pods=2304": job("j", "", "parallelism: 2304")} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if m, err := workload.ReadManifest("f.yaml", strings.NewReader(text), ""); err != nil || fmt.Sprint("pods=", len(m.Gang.Roles[0].Members)) != name {
					b.Fatal("wrong pods:", err)
				}
			}
		})
	}
}
