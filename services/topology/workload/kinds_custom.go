package workload

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// custom is a custom resource. Only the fields that bear on placement are named,
// so unknown ones are refused only inside its templates.
type custom[Spec any] struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     Spec              `json:"spec"`
}

func decodeCustom[Spec any](w *podMaker) (*Spec, error) {
	var object custom[Spec]
	if _, err := decode(w.json, "", &object); err != nil {
		return nil, err
	}
	return &object.Spec, w.setMetadata(&object.Metadata)
}

func (w *podMaker) rawTemplate(data json.RawMessage, path string) (*pb.Fact, error) {
	var t corev1.PodTemplateSpec
	if err := decodeStrict(data, path, &t); err != nil {
		return nil, err
	}
	return w.template(&t, path+".spec")
}

type jobSetSpec struct {
	ReplicatedJobs []struct {
		Name     string          `json:"name"`
		Replicas *int32          `json:"replicas"`
		Template json.RawMessage `json:"template"`
	} `json:"replicatedJobs"`
}

func readJobSet(w *podMaker) error {
	const exclusiveKey = "alpha.jobset.sigs.k8s.io/exclusive-topology"
	spec, err := decodeCustom[jobSetSpec](w)
	if err != nil {
		return err
	}
	exclusive := map[string]Slice{}
	for i, r := range spec.ReplicatedJobs {
		path := fmt.Sprintf("spec.replicatedJobs[%d]", i)
		if r.Name == "" {
			return fmt.Errorf("field %s.name is missing", path)
		}
		var job batchv1.JobTemplateSpec
		if err := decodeStrict(r.Template, path+".template", &job); err != nil {
			return err
		}
		jobs, errJobs := replicaCount(r.Replicas, path+".replicas")
		size, errSize := jobSize(&job.Spec, path+".template.spec")
		template, err := w.template(&job.Spec.Template, path+".template.spec.template.spec", job.Annotations)
		err = cmp.Or(errJobs, errSize, err)
		for n := 0; n < jobs*size && err == nil; n++ {
			name := fmt.Sprintf("%s-%s-%d", w.name, r.Name, n/size)
			err = w.add(template, fmt.Sprintf("%s-%d", name, n%size), append(jobLabels(name, n%size),
				jobSet+"jobset-name", w.name, jobSet+"replicatedjob-name", r.Name, jobSet+"job-index", strconv.Itoa(n/size), jobSet+"job-key", name)...)
		}
		if err != nil {
			return err
		}
		if level := cmp.Or(job.Annotations[exclusiveKey], w.annotations[exclusiveKey]); level != "" {
			exclusive[r.Name] = Slice{Size: size, Levels: Levels{Required: Level{Name: level}}}
			addNote(&w.NotEvaluated, exclusiveKey+": each Job gets one domain, but may share it")
		}
	}
	w.adjust = func(g *Gang) { addSlices(g, exclusive) }
	return nil
}

// addSlices divides roles into slices wider than those that they have.
func addSlices(g *Gang, byRole map[string]Slice) {
	for i := range g.Roles {
		if slice, ok := byRole[g.Roles[i].Name]; ok {
			g.Roles[i].Slices = slices.Insert(g.Roles[i].Slices, 0, slice)
		}
	}
}

type leaderWorkerSetSpec struct {
	Replicas *int32 `json:"replicas"`
	Group    struct {
		Size   *int32                         `json:"size"`
		Leader json.RawMessage                `json:"leaderTemplate"`
		Worker json.RawMessage                `json:"workerTemplate"`
		Claims []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates"`
	} `json:"leaderWorkerTemplate"`
}

func readLeaderWorkerSet(w *podMaker) error {
	const path = "spec.leaderWorkerTemplate"
	spec, err := decodeCustom[leaderWorkerSetSpec](w)
	if err != nil {
		return err
	}
	groups, errGroups := replicaCount(spec.Replicas, "spec.replicas")
	size, errSize := replicaCount(spec.Group.Size, path+".size")
	worker, err := w.rawTemplate(spec.Group.Worker, path+".workerTemplate")
	leader := worker
	if err == nil && len(spec.Group.Leader) > 0 {
		leader, err = w.rawTemplate(spec.Group.Leader, path+".leaderTemplate")
	}
	if err = cmp.Or(errGroups, errSize, err); err != nil {
		return err
	}
	addClaims(leader, spec.Group.Claims)
	addClaims(worker, spec.Group.Claims)

	for n := 0; n < groups*size && err == nil; n++ {
		group := fmt.Sprintf("%s-%d", w.name, n/size)
		template, name := leader, group
		if n%size > 0 {
			template, name = worker, fmt.Sprintf("%s-%d", group, n%size)
		}
		err = w.add(template, name, lws+"name", w.name, lws+"group-key", group,
			lws+"group-index", strconv.Itoa(n/size), lws+"worker-index", strconv.Itoa(n%size))
	}
	if w.annotations[lws+"exclusive-topology"] != "" {
		addNote(&w.NotEvaluated, lws+"exclusive-topology: each group gets one domain, but may share it")
	}
	if w.annotations[lws+"subgroup-exclusive-topology"] != "" {
		addNote(&w.NotEvaluated, lws+"subgroup-exclusive-topology")
	}
	// Its levels are meant for each group, not for all of them together.
	w.adjust = func(g *Gang) {
		if groups > 1 {
			moveLevelsToRoles(g)
		}
	}
	return err
}

type volcanoJobSpec struct {
	Topology *volcanoTopology `json:"networkTopology"`
	Volumes  []struct {
		ClaimName string                            `json:"volumeClaimName"`
		Claim     *corev1.PersistentVolumeClaimSpec `json:"volumeClaim"`
	} `json:"volumes"`
	Tasks []struct {
		Name      string          `json:"name"`
		Replicas  int32           `json:"replicas"`
		Template  json.RawMessage `json:"template"`
		Partition *struct {
			Size     int              `json:"partitionSize"`
			Topology *volcanoTopology `json:"networkTopology"`
		} `json:"partitionPolicy"`
	} `json:"tasks"`
}

type volcanoTopology struct {
	Mode     string `json:"mode"`
	Tier     *int   `json:"highestTierAllowed"`
	TierName string `json:"highestTierName"`
}

func (t *volcanoTopology) levels(path string) (Levels, error) {
	if t == nil {
		return Levels{}, nil
	}
	level := Level{Name: t.TierName}
	if t.Tier != nil && t.TierName == "" {
		if level.Tier = *t.Tier; level.Tier < 1 {
			return Levels{}, fmt.Errorf("field %s.highestTierAllowed must be 1 or more", path)
		}
	}
	switch t.Mode {
	case "", "hard":
		return Levels{Required: level}, nil
	case "soft":
		return Levels{Preferred: level}, nil
	default:
		return Levels{}, fmt.Errorf("field %s.mode: %q is not hard or soft", path, t.Mode)
	}
}

func readVolcanoJob(w *podMaker) error {
	spec, err := decodeCustom[volcanoJobSpec](w)
	if err != nil {
		return err
	}
	levels, err := spec.Topology.levels("spec.networkTopology")
	if err != nil {
		return err
	}
	var shared []*pb.PodVolume
	for i, volume := range spec.Volumes {
		name := cmp.Or(volume.ClaimName, fmt.Sprintf("%s-pvc-%d", w.name, i))
		if volume.Claim != nil {
			claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: name}, Spec: *volume.Claim}
			w.Claims = append(w.Claims, normalize(pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, claim))
		}
		if volume.Claim != nil || volume.ClaimName != "" {
			shared = append(shared, &pb.PodVolume{Name: name, Source: &pb.PodVolume_Claim{Claim: name}})
		}
	}

	partitions := map[string]Slice{}
	for i, task := range spec.Tasks {
		path, name := fmt.Sprintf("spec.tasks[%d]", i), cmp.Or(task.Name, "default"+strconv.Itoa(i))
		n, errCount := replicaCount(&task.Replicas, path+".replicas")
		template, err := w.rawTemplate(task.Template, path+".template")
		if err = cmp.Or(errCount, err); err != nil {
			return err
		}
		pod := template.GetPod().Spec
		pod.Volumes = append(pod.Volumes, shared...)
		for j := 0; j < n && err == nil; j++ {
			err = w.add(template, fmt.Sprintf("%s-%s-%d", w.name, name, j),
				volcano+"job-name", w.name, volcano+"task-spec", name, volcano+"task-index", strconv.Itoa(j))
		}
		if p := task.Partition; p != nil && err == nil {
			slice := Slice{Size: p.Size}
			slice.Levels, err = p.Topology.levels(path + ".partitionPolicy.networkTopology")
			partitions[name] = slice
		}
		if err != nil {
			return err
		}
	}
	w.adjust = func(g *Gang) {
		g.Required, g.Preferred = cmp.Or(g.Required, levels.Required), cmp.Or(g.Preferred, levels.Preferred)
		addSlices(g, partitions)
	}
	return nil
}
