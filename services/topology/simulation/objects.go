package simulation

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// jobObjects is a job as a watcher would send it: a Job, and the pods of its present run by rank.
type jobObjects struct {
	job   *job
	owner *pb.Fact
	pods  []*pb.Fact
}

// newOwner returns the Job for the nth job to be submitted. The queue takes the Jobs of one second by name.
func newOwner(j *job, n int) *pb.Fact {
	name := fmt.Sprintf("%07d", n)
	owner := &pb.Fact{
		Key: &pb.Key{Kind: pb.Kind_KIND_JOB, Namespace: namespace, Name: name}, Uid: name, Annotations: map[string]string{},
		Body: &pb.Fact_Workload{Workload: &pb.Workload{Replicas: new(int32(j.Pods))}},
	}
	if j.RequiredLevel != "" {
		owner.Annotations[workload.RequiredKey] = j.RequiredLevel
	}
	if j.PreferredLevel != "" {
		owner.Annotations[workload.PreferredKey] = j.PreferredLevel
	}
	return owner
}

// createPods replaces the pods with new ones, which have the gate. Generation tells them from all earlier pods.
func (o *jobObjects) createPods(spec *pb.PodSpec, generation int, now time.Time) {
	body := &pb.Pod{Phase: pb.PodPhase_POD_PHASE_PENDING, SchedulingGates: []string{gate.Name}, Spec: spec}
	if o.job.DoNotDisrupt {
		body.DoNotDisrupt = "isoline.dev/do-not-disrupt=true"
	}
	owners := []*pb.Owner{{ApiVersion: "batch/v1", Kind: "Job", Name: o.owner.Key.Name, Uid: o.owner.Uid, Controller: new(true)}}
	prefix, created := fmt.Sprintf("%s-%d-", o.owner.Key.Name, generation), timestamppb.New(now)
	o.pods = make([]*pb.Fact, o.job.Pods)
	for rank := range o.pods {
		name := prefix + strconv.Itoa(rank)
		o.pods[rank] = &pb.Fact{
			Key: &pb.Key{Kind: pb.Kind_KIND_POD, Namespace: namespace, Name: name}, Uid: name, CreateTime: created, Owners: owners,
			Labels: map[string]string{batchv1.JobCompletionIndexAnnotation: strconv.Itoa(rank)}, Body: &pb.Fact_Pod{Pod: body},
		}
	}
}

// bind does to a gated pod what the writer, kube-scheduler and the kubelet would.
func (o *jobObjects) bind(rank int, node string, now time.Time) {
	gated := o.pods[rank]
	old := gated.GetPod().Spec
	pin := &pb.Requirement{Key: metav1.ObjectNameField, Operator: string(corev1.NodeSelectorOpIn), Values: []string{node}}
	o.pods[rank] = &pb.Fact{
		Key: gated.Key, Uid: gated.Uid, CreateTime: gated.CreateTime, Owners: gated.Owners, Labels: gated.Labels,
		Annotations: map[string]string{gate.NodeKey: node, gate.RankKey: strconv.Itoa(rank)},
		Body: &pb.Fact_Pod{Pod: &pb.Pod{
			NodeName: node, Phase: pb.PodPhase_POD_PHASE_RUNNING, Ready: true, StartTime: timestamppb.New(now), DoNotDisrupt: gated.GetPod().DoNotDisrupt,
			Spec: &pb.PodSpec{
				Priority: old.Priority, Requests: old.Requests, Tolerations: old.Tolerations, ActiveDeadlineSeconds: old.ActiveDeadlineSeconds,
				NodeAffinity: &pb.NodeSelector{Terms: []*pb.NodeSelectorTerm{{MatchFields: []*pb.Requirement{pin}}}},
			},
		}},
	}
}

// specOf returns the spec of a job's gated pods.
func (c *Cluster) specOf(j *job, withTimeLimit bool) *pb.PodSpec {
	spec := c.podSpec(j.shape)
	spec.Priority = j.Priority
	if withTimeLimit {
		spec.ActiveDeadlineSeconds = int64(math.Ceil(j.TimeLimitSeconds))
	}
	return spec
}

// notReady returns a copy of a node that has failed.
func notReady(node *pb.Fact) *pb.Fact {
	failed := proto.CloneOf(node)
	failed.GetNode().Conditions = []*pb.NodeCondition{{Type: string(corev1.NodeReady), Status: string(corev1.ConditionUnknown)}}
	return failed
}
