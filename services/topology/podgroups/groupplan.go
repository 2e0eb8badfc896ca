package podgroups

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// The parts of intents.
const (
	partCreate = "create"
	partUpdate = "update"
	partDelete = "delete"
	partJoin   = "podgroup"
)

const crdSubject = "crd"

// groupPlan is what should happen to one group.
type groupPlan struct {
	plan.Output
	joinState joinState
	// lastMatchingPod is a pod that the stored group matches, if there is one.
	lastMatchingPod *pb.Fact
	// restores is set if the first step brings back a deleted group.
	restores bool
}

// restoreDelay is how long a group must be missing before it is restored. The garbage
// collector may have deleted it with its owner, and the owner's watch may say so later.
const restoreDelay = 3 * time.Second

// delay makes a restoration wait until it is due.
func (p *groupPlan) delay(now, due time.Time) {
	if p.restores && now.Before(due) {
		p.Steps[0].WaitsFor = "a few seconds, in case its owner is being deleted"
	}
}

// joinState says whether pods may join a group. The zero value lets them.
type joinState struct {
	closed   bool // the group is being deleted, or is not needed
	waitsFor string
}

func (s joinState) join(pod *pb.Fact, id groupID) plan.Output {
	if s.closed {
		return plan.Output{}
	}
	return plan.Output{Steps: []plan.Step{{WaitsFor: s.waitsFor, Intent: &pb.Intent{
		Target: pod.Key, Part: partJoin, Summary: "join " + id.name(), Observed: pod,
		Action: &pb.Intent_PodGroup{PodGroup: &pb.PodGroupWrite{Write: &pb.PodGroupWrite_Join{Join: id.name()}}},
	}}}}
}

func (c cluster) checkCRD(needed bool) (out plan.Output) {
	if needed && c.Absent(pb.Kind_KIND_POD_GROUP) {
		out.Report("PodGroupsNotServed", nil, "pods ask for Volcano's scheduler, but the cluster has no PodGroup CRD")
	}
	return out
}

// planGroup derives one group's plan from the state alone.
func (c cluster) planGroup(id groupID, pods podSummary) groupPlan {
	p := groupPlan{joinState: joinState{closed: true}}
	stored := c.Get(id.key())
	var controller *pb.Fact
	switch {
	case c.Absent(pb.Kind_KIND_POD_GROUP):
		return p
	case len(validation.IsDNS1123Subdomain(id.name())) > 0: // Kubernetes does not check the UID in an owner reference
		if pods.live {
			p.Warn(reasonBadOwner, pods.sample, "the UID %.64q of the pod's controller cannot be part of a PodGroup's name, so the pod gets no group", id.uid)
		}
		return p
	case pods.sample != nil:
		controller = c.controller(pods.sample)
	case stored != nil && fact.Controller(stored).GetUid() == id.uid:
		controller = c.controller(stored)
	}
	switch {
	case controller.GetDeleteTime() != nil:
		// The garbage collector deletes or orphans the group, as it was asked to.
		return p
	case atZero(controller):
		// A live pod is either about to go, or proof that the owner's watch lags.
		if c.mayChange(stored) && !pods.live && !pods.crossOwner {
			p.Steps = []plan.Step{{Intent: &pb.Intent{
				Target: stored.Key, Part: partDelete, Observed: stored,
				Summary: fmt.Sprintf("delete: %s has no replicas", fact.KeyOf(controller)),
				Action:  &pb.Intent_Delete{Delete: &pb.Delete{}},
			}}}
		}
		return p
	case !pods.live && !pods.unannotated:
		return p
	}

	want := c.desiredGroup(pods.sample)
	p.joinState = joinState{waitsFor: want.missing}
	if want.missing != "" {
		return p
	}
	if stored == nil {
		c.create(&p, id, want, controller, pods)
	} else {
		c.update(&p, stored, want, pods)
	}
	if pods.live || p.joinState.waitsFor != "" {
		want.checkGang(controller, pods.unbound)
		want.checkTierName(c.tierNames)
		for _, w := range want.warnings {
			p.Warn(w.reason, pods.sample, "%s", w.message)
		}
	}
	return p
}

func (c cluster) mayChange(stored *pb.Fact) bool {
	return stored != nil && stored.DeleteTime == nil && !c.settings.GetCreateOnly()
}

func (c cluster) create(p *groupPlan, id groupID, want *desiredGroup, controller *pb.Fact, pods podSummary) {
	p.joinState.waitsFor = id.key().String()
	if want.inadmissible {
		return
	}
	pod, summary := pods.sample, "create"
	if pod.Annotations[groupNameKey] != "" {
		// An unwatched owner's deletion shows only in its pods. While some are
		// terminating and none needs the scheduler, the group is not restored.
		if controller == nil && pods.terminating && !pods.unbound && !pods.unannotated {
			return
		}
		p.restores, summary = true, "restore"
	}
	want.Owners = groupOwners(pod)
	summary += fmt.Sprintf(" for %s with minMember %d", strings.ToLower(namedOwner(want.Owners, id)), want.Spec.MinMember)
	c.put(p, &pb.Intent{Target: id.key().Proto(), Part: partCreate, Summary: summary}, want.PutPodGroup, pod)
}

// namedOwner gives the kind and name of the owner that a group is named for.
func namedOwner(owners []*pb.PodGroupOwner, id groupID) string {
	for _, owner := range owners {
		if owner.Uid == id.uid {
			return owner.Kind + "/" + owner.Name
		}
	}
	return id.uid
}

func (c cluster) update(p *groupPlan, stored *pb.Fact, want *desiredGroup, pods podSummary) {
	if stored.Malformed != "" {
		p.Report("MalformedPodGroup", stored.Key, "the group cannot be read, so it is left as it is: %s", stored.Malformed)
		return
	}
	if !pods.live || !c.mayChange(stored) || want.inadmissible {
		return
	}
	// The group may already be that of a newer revision, whose pod is being replaced.
	if pods.outdated && stored.GetPodGroup().GetSpec().GetMinMember() == want.Spec.MinMember {
		return
	}
	// Pods of one owner can differ, and any of them may have been the first.
	for pod := range pods.siblings {
		theirs := want
		if pod != pods.sample {
			theirs = c.desiredGroup(pod)
		}
		if theirs.missing == "" {
			if _, changed := merge(stored, theirs.PutPodGroup); len(changed) == 0 {
				p.lastMatchingPod = pod
				return
			}
		}
	}
	next, changed := merge(stored, want.PutPodGroup)
	intent := &pb.Intent{Target: stored.Key, Part: partUpdate, Summary: "set " + strings.Join(changed, ", "), Observed: stored}
	// New pods are scheduled on the new terms, unless the cluster refuses those.
	if c.put(p, intent, next, pods.sample) {
		p.joinState.waitsFor = fact.KeyOf(stored).String()
	}
}

// put adds a write to the group. If that is failing, it tells pod why and returns false.
func (c cluster) put(p *groupPlan, intent *pb.Intent, group *pb.PutPodGroup, pod *pb.Fact) bool {
	intent.Action = &pb.Intent_PodGroup{PodGroup: &pb.PodGroupWrite{Write: &pb.PodGroupWrite_Put{Put: group}}}
	p.Steps = append(p.Steps, plan.Step{Intent: intent})
	failure := c.Failure(fact.FromProto(intent.Target), intent.Part).GetFailure()
	if failure != nil {
		p.Announce(pod, &pb.Event{
			Warning: true, Reason: "PodGroupRefused", Action: "WritePodGroup",
			Note: fmt.Sprintf("cannot %s %s: %s", intent.Part, intent.Target.Name, failure.Error),
		})
	}
	return failure == nil
}

// checkTierName warns of a name that no HyperNode has, which Volcano takes as no limit.
func (d *desiredGroup) checkTierName(known sets.Set[string]) {
	if name := d.Spec.GetNetworkTopology().GetHighestTierName(); name != "" && known != nil && !known.Has(name) && !d.inadmissible {
		d.warn(reasonUnlimited, "%s: %.64q is the tierName of no HyperNode, so it sets no limit", tierNameKey, name)
	}
}

// checkGang warns if the controller, which may be nil, cannot make minMember pods at once.
func (d *desiredGroup) checkGang(controller *pb.Fact, unbound bool) {
	size, workload := d.Spec.MinMember, controller.GetWorkload()
	name := fact.KeyOf(controller)
	// A Deployment tells its ReplicaSets how many pods it wants in all.
	desired, _ := strconv.Atoi(controller.GetAnnotations()["deployment.kubernetes.io/desired-replicas"])
	switch {
	case size <= 1:
	case workload.GetOrderedReady():
		d.warn(reasonDeadlock, "minMember is %d, but %s starts each pod only once the one before is ready: set podManagementPolicy: Parallel", size, name)
	case !unbound:
	case fact.Controller(d.pod) == nil:
		d.warn(reasonDeadlock, "minMember is %d, but a pod without a controller has a group to itself", size)
	case workload == nil || workload.Replicas == nil || *workload.Replicas >= size:
	case desired >= int(size):
		d.warn(reasonDeadlock, "minMember is %d, but the rollout gives %s fewer pods until some are ready: set maxSurge: 100%% or strategy Recreate on the Deployment", size, name)
	default:
		d.warn(reasonDeadlock, "minMember is %d, but %s runs only %d at once: raise that, or lower %s", size, name, *workload.Replicas, minMemberKey)
	}
}
