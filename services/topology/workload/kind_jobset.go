package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	jobSetAlpha        = "alpha." + jobSet
	jobSetExclusiveKey = jobSetAlpha + "exclusive-topology"
	replicatedJobKey   = jobSet + "replicatedjob-name"
	restartAttemptKey  = jobSet + "restart-attempt"
)

var jobSetAdapter = &adapter{
	kind: pb.Kind_KIND_JOB_SET, objectName: label(jobSet + "jobset-name"), identify: identifyJobSet,
	read: func(w *podMaker) error {
		spec, err := decodeSpec[workloadapi.JobSetSpec](w.object)
		if err != nil {
			return err
		}
		return w.makeJobSet(spec, "spec")
	},
}

// identifyJobSet makes each start of a JobSet one gang. The exception is a JobSet whose templates have
// the gate, and that states no level or size itself: each of its Jobs is a gang.
func identifyJobSet(o *Objects, set, pod *pb.Fact, id Identity) (Identity, bool) {
	if uid := pod.Labels[jobSet+"jobset-uid"]; uid != "" && uid != set.Uid {
		return id, false
	}
	id.UID += "/" + cmp.Or(pod.Labels[restartAttemptKey], "0")
	if gatedByAdmission(pod) || !Managed(pod) {
		return id, true
	}
	above := &owners{objects: []*pb.Fact{set}}
	o.addControllers(above, set)
	return id, slices.ContainsFunc(above.objects, func(f *pb.Fact) bool { return statesLevel(f) || f.Annotations[SizeKey] != "" })
}

// jobSetMaker makes the Jobs of one JobSet, in the order of its spec.
type jobSetMaker struct {
	*podMaker
	spec *workloadapi.JobSetSpec
	// completed has, for each replicated Job so far, those that have completed by the time that it starts.
	completed map[string][]string
	// exclusive has the level of each replicated Job whose Jobs each get a domain to themselves.
	exclusive map[string]Level
	// jobs and jobsInGroup count the Jobs of the replicated Jobs so far.
	jobs        int
	jobsInGroup map[string]int
}

func (w *podMaker) makeJobSet(spec *workloadapi.JobSetSpec, path string) error {
	m := &jobSetMaker{podMaker: w, spec: spec, completed: map[string][]string{}, exclusive: map[string]Level{}, jobsInGroup: map[string]int{}}
	w.levelsPerJob, w.adjust = true, m.confineExclusiveJobs
	w.noteManager(spec.ManagedBy, jobSet)
	for _, policy := range spec.VolumeClaimPolicies {
		for _, claim := range policy.Templates {
			w.createClaim(m.claimName(claim), &claim.PersistentVolumeClaim)
		}
	}
	for i := range spec.ReplicatedJobs {
		if err := m.makeReplicatedJob(i, fmt.Sprintf("%s.replicatedJobs[%d]", path, i)); err != nil {
			return err
		}
	}
	return nil
}

func (m *jobSetMaker) claimName(claim workloadapi.ClaimTemplate) string {
	return claim.Name + "-" + m.name()
}

func (m *jobSetMaker) makeReplicatedJob(i int, path string) error {
	r := &m.spec.ReplicatedJobs[i]
	if _, repeated := m.completed[r.Name]; repeated || r.Name == "" {
		return fmt.Errorf("field %s.name is missing or repeated", path)
	}
	var job batchv1.JobTemplateSpec
	if err := decodeStrict(r.Template.RawMessage, path+".template", &job); err != nil {
		return err
	}
	m.mountClaims(&job.Spec.Template.Spec)
	if job.Spec.Scheduling != nil {
		addNote(&m.notEvaluated, fmt.Sprintf("spec.scheduling of the Jobs %.63q", r.Name))
	}
	after, errStage := m.dependencies(i, path)
	jobs, errJobs := replicaCount(r.Replicas, path+".replicas")
	size, errSize := jobSize(&job.Spec, path+".template.spec")
	template, err := m.template(&job.Spec.Template, path+".template.spec.template.spec")
	if err = cmp.Or(errStage, errJobs, errSize, err); err != nil {
		return err
	}

	group := cmp.Or(r.GroupName, "default")
	firstJob, firstInGroup := m.jobs, m.jobsInGroup[group]
	m.jobs, m.jobsInGroup[group] = firstJob+jobs, firstInGroup+jobs
	for index := range jobs {
		name := fmt.Sprintf("%s-%s-%d", m.name(), r.Name, index)
		if m.gang.Kind == "Job" && m.gang.Name != name {
			continue
		}
		first, rest, restAfter := m.jobTemplates(template, r.Name, name, job.Annotations)
		labels := []string{
			jobSet + "jobset-name", m.name(), replicatedJobKey, r.Name, jobSet + "job-index", strconv.Itoa(index),
			jobSet + "job-key", m.exclusivityKey(name), jobSet + "priority", priorityLabel(template),
			jobSet + "job-global-index", strconv.Itoa(firstJob + index), jobSet + "group-name", group, jobSet + "job-group-index", strconv.Itoa(firstInGroup + index),
		}
		maker := m.child(pb.Kind_KIND_JOB, name, job.Annotations)
		kinds.SetJobDeadline(maker.object.GetWorkload(), &job.Spec)
		for n := range size - m.spent(name) {
			template, after := first, after
			if n > 0 {
				template, after = rest, cmp.Or(after, restAfter)
			}
			pod, err := maker.add(template, fmt.Sprintf("%s-%d", name, n), append(jobLabels(name, n), labels...)...)
			if err != nil {
				return err
			}
			pod.after, pod.completed = after, m.completed[r.Name]
		}
	}
	return nil
}

// mountClaims gives a pod the JobSet's claims that its containers mount.
func (m *jobSetMaker) mountClaims(pod *corev1.PodSpec) {
	for _, policy := range m.spec.VolumeClaimPolicies {
		for _, claim := range policy.Templates {
			if slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(c corev1.Container) bool {
				return slices.ContainsFunc(c.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == claim.Name })
			}) {
				source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: m.claimName(claim)}}
				pod.Volumes = append(pod.Volumes, corev1.Volume{Name: claim.Name, VolumeSource: source})
			}
		}
	}
}

// dependencies notes which Jobs complete before those of one replicated Job are created. It says
// which must be Ready first, unless these Jobs have been created already.
func (m *jobSetMaker) dependencies(i int, path string) (after string, err error) {
	r := &m.spec.ReplicatedJobs[i]
	dependsOn := r.DependsOn
	if m.spec.StartupPolicy.Order == "InOrder" && i > 0 {
		dependsOn = []workloadapi.DependsOn{{Name: m.spec.ReplicatedJobs[i-1].Name, Status: "Ready"}}
	}
	var completed []string
	for j, d := range dependsOn {
		earlier, known := m.completed[d.Name]
		switch completed = append(completed, earlier...); {
		case !known:
			return "", fmt.Errorf("field %s.dependsOn[%d].name: %.63q is not an earlier replicated Job", path, j, d.Name)
		case d.Status == "Complete":
			completed = append(completed, d.Name)
		case d.Status != "Ready":
			return "", fmt.Errorf("field %s.dependsOn[%d].status: %.63q is not Ready or Complete", path, j, d.Status)
		case !m.hasLivePod(replicatedJobKey, r.Name):
			after = fmt.Sprintf("the Jobs %.63q are Ready", d.Name)
		}
	}
	slices.Sort(completed)
	m.completed[r.Name] = slices.Compact(completed)
	return after, nil
}

// spent returns how many pods a Job of the present start no longer needs.
func (m *jobSetMaker) spent(name string) int {
	if m.live == nil {
		return 0
	}
	job := m.objects.get(pb.Kind_KIND_JOB, m.object.Key.Namespace, name)
	if job.GetLabels()[restartAttemptKey] != m.live[len(m.live)-1].Labels[restartAttemptKey] {
		return 0
	}
	return int(job.GetWorkload().GetSpent())
}

// jobTemplates returns the templates of a Job's first pod and of its others, as the JobSet's controller
// and webhook leave them. It also says what the others wait for.
func (m *jobSetMaker) jobTemplates(template *pb.Fact, replicatedJob, job string, annotations map[string]string) (first, rest *pb.Fact, after string) {
	level := cmp.Or(annotations[jobSetExclusiveKey], m.object.Annotations[jobSetExclusiveKey])
	_, ownSelector := annotations[jobSetAlpha+"node-selector"]
	_, setSelector := m.object.Annotations[jobSetAlpha+"node-selector"]
	setSelector = setSelector && m.object.Annotations[jobSetExclusiveKey] != "" // it reaches the Jobs only with that
	switch {
	case level == "":
		return template, template, ""
	case ownSelector || setSelector: // an administrator has labelled a domain for each Job
		template = variant(template, func(spec *pb.PodSpec) {
			if spec.NodeSelector == nil {
				spec.NodeSelector = map[string]string{}
			}
			spec.NodeSelector[jobSetAlpha+"namespaced-job"] = m.object.Key.Namespace + "_" + job
			spec.Tolerations = append(spec.Tolerations, &pb.Toleration{Key: jobSetAlpha + "no-schedule", Operator: "Exists", Effect: "NoSchedule"})
		})
		return template, template, ""
	}
	m.exclusive[replicatedJob] = Level{Name: level}
	addNote(&m.exclusiveKeys, level)
	first = variant(template, func(spec *pb.PodSpec) {
		with, without := exclusiveTerms(level, jobSet+"job-key", m.exclusivityKey(job))
		with.NamespaceSelector, without.NamespaceSelector = &pb.LabelSelector{}, &pb.LabelSelector{}
		without.Selector.MatchExpressions = append(without.Selector.MatchExpressions,
			&pb.Requirement{Key: jobSet + "priority", Operator: "In", Values: []string{priorityLabel(template)}})
		spec.PodAffinity, spec.PodAntiAffinity = append(spec.PodAffinity, with), append(spec.PodAntiAffinity, without)
	})
	return first, template, "the first pod of their Job is bound"
}

func priorityLabel(template *pb.Fact) string {
	return strconv.Itoa(int(template.GetPod().Spec.Priority))
}

// confineExclusiveJobs keeps the pods of each exclusive Job with its first, as the webhook's node selector will.
func (m *jobSetMaker) confineExclusiveJobs(g *Gang) error {
	for role, member := range g.members {
		if level := m.exclusive[member.Labels[replicatedJobKey]]; level.IsSet() {
			member.Subgroups = append(slices.Clip(member.Subgroups), Subgroup{
				Name: member.PodSet, Role: role.Name, Levels: Levels{Required: level}, Exclusive: fmt.Sprint("Jobs of priority ", member.Spec.GetPriority()),
			})
		}
	}
	return nil
}
