package workloads_test

import (
	"fmt"
	"os"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (p *pool) example(name string) string {
	p.Helper()
	data, err := os.ReadFile("../../deploy/examples/" + name + ".yaml")
	p.must(err)
	return string(data)
}

// testExamples runs those whose controllers are there, unedited, one after another.
func testExamples(p *pool) {
	p.create("", 9, 8, 8, 4, 4, 4, 4, 4, 4, 2)
	disks := []string{"{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}"}
	for _, node := range []string{"a0", "a1", "b0", "j0"} {
		disks = append(disks, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {storageClassName: local, capacity: {storage: 1Ti},
 accessModes: [ReadWriteOnce], local: {path: /data},
 nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [examples-%[1]s]}]}]}}}}`, node))
	}
	p.apply(documents(disks...))
	p.awaitFit(p.example("statefulset")) // so that Isoline has seen the volumes become Available

	for _, e := range []struct {
		file, name string
		fits       bool
	}{
		{"job", "train", true}, {"job-too-wide", "too-wide", false}, {"jobset", "pretrain", true}, {"leaderworkerset", "serve", true},
		{"podgroup", "tune", true}, {"deployment", "embed", true}, {"pod", "notebook", true}, {"statefulset", "store", true},
	} {
		manifest := p.example(e.file)
		if racks := p.agree(e.name, manifest, func() { p.apply(manifest) }); e.fits != (racks != "") {
			p.Errorf("%s is in the racks %q", e.file, racks)
		}
	}

	// The first run is started at once, as `kubectl create job --from` does. The CronJob is suspended, since
	// a second run at its scheduled time would take the nodes of other tests.
	racks := p.agree("nightly", p.example("cronjob"), func() {
		p.apply(strings.Replace(p.example("cronjob"), "  schedule:", "  suspend: true\n  schedule:", 1))
		cron, err := p.Sandbox.Client.BatchV1().CronJobs(p.name).Get(p.Context(), "nightly", metav1.GetOptions{})
		p.must(err)
		job := &batchv1.Job{ObjectMeta: cron.Spec.JobTemplate.ObjectMeta, Spec: cron.Spec.JobTemplate.Spec}
		job.Name, job.OwnerReferences = "nightly-1", []metav1.OwnerReference{*metav1.NewControllerRef(cron, batchv1.SchemeGroupVersion.WithKind("CronJob"))}
		_, err = p.Sandbox.Client.BatchV1().Jobs(p.name).Create(p.Context(), job, metav1.CreateOptions{})
		p.must(err)
	})
	if len(racks) != len("a=4") {
		p.Errorf("the CronJob's run is in the racks %q, want one", racks)
	}
}
