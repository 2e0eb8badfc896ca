package workload

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// DefaultRole is the role of pods that name none.
const DefaultRole = "main"

// roleKeys and rankKeys are the labels or annotations that give a pod's role and
// rank, in order of precedence.
var (
	roleKeys = []string{
		roleKey, replicatedJobKey, volcano + "task-spec", kubeflow + "replica-type",
		kubeflow + "job-role", kaiSubgroupKey, kueue + "podset", kueue + "role-hash",
	}
	rankKeys = []string{
		kueue + "pod-group-pod-index", completionIndex, volcano + "task-index",
		kubeflow + "replica-index", "apps.kubernetes.io/pod-index",
	}
)

func roleOf(pod *pb.Fact) string {
	if index := mark(pod, lws+"worker-index"); index != "" && mark(pod, roleKey) == "" {
		if index == "0" {
			return "leader"
		}
		return "worker"
	}
	if name := operatorRole(pod); name != "" && mark(pod, roleKey) == "" {
		return name
	}
	for _, key := range roleKeys {
		if name := mark(pod, key); name != "" {
			return name
		}
	}
	return DefaultRole
}

// operatorRole returns a pod's group in a RayCluster, or its PodClique. It is "" for a pod that states its
// own gang, where a level or a slice spans all pods that name no role.
func operatorRole(pod *pb.Fact) string {
	if name := cmp.Or(pod.Labels[rayGroupKey], pod.Labels[groveCliqueKey]); name != "" && !statesGang(pod) {
		return name
	}
	return ""
}

// podSetOf returns [Member.PodSet]. Each Job of a role has a pod set of its own.
func podSetOf(pod *pb.Fact, role string) string {
	if ref := fact.Controller(pod); ref.GetKind() == "Job" {
		return role + "/" + ref.Name
	}
	return role
}

// members ranks the pods of a role, which must be oldest first. If they do not each state a rank of
// their own, they are ranked in that order.
func (r *reader) members(role string) []Member {
	members := make([]Member, len(r.pods))
	taken, ranked, rank := make(map[int]bool, len(r.pods)), true, r.ranker()
	var controller *pb.Owner
	var copies []*Member
	podSet := role
	for i, pod := range r.pods {
		if ref := fact.Controller(pod); ref != controller {
			controller, podSet = ref, podSetOf(pod, role)
		}
		m := &members[i]
		m.Pod, m.PodSet = PodOf(pod), podSet
		if m.UID != "" {
			m.Node = pod.GetPod().GetNodeName()
		}
		m.Replica, _ = wholeNumber(mark(pod, lws+"group-index"))
		var err error
		switch m.Rank, err = rank(pod); {
		case errors.Is(err, errNoRank) && m.UID == "" && members[0].UID != "": // it will be given one when it is created
			copies = append(copies, m)
			continue
		case err != nil && !errors.Is(err, errNoRank):
			r.err = cmp.Or(r.err, fmt.Errorf("pod %s: %w", pod.Key.Name, err))
		}
		ranked = ranked && err == nil && !taken[m.Rank] && m.Rank >= 0 && m.Rank <= math.MaxInt32
		taken[m.Rank] = true
	}
	free := 0
	for _, m := range copies {
		for taken[free] {
			free++
		}
		m.Rank, taken[free] = free, true
	}
	if !ranked {
		for i := range members {
			members[i].Rank = i
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return a.Rank - b.Rank })
	return members
}

var errNoRank = errors.New("no rank")

// ranker returns the function that gives a pod's own rank.
func (r *reader) ranker() func(*pb.Fact) (int, error) {
	keys := rankKeys
	if label := r.text(kueue + "pod-group-pod-index-label"); label != "" {
		keys = []string{label}
	}
	offset, _ := wholeNumber(r.text(kueue + "pod-index-offset"))
	for _, owner := range r.owners {
		offset = cmp.Or(offset, int(owner.GetWorkload().GetFirstOrdinal()))
	}
	// Each of these reads every pod, and few workloads need it.
	perJob, workers := sync.OnceValue(r.podsPerJob), sync.OnceValue(r.workersPerLeader)
	hosts := sync.OnceValue(func() int { return hostsPerReplica(r.pods) })

	return func(pod *pb.Fact) (int, error) {
		if text := mark(pod, rankKey); text != "" {
			if rank, ok := wholeNumber(text); ok {
				return rank, nil
			}
			return 0, fmt.Errorf("annotation %s: %q is not a whole number", rankKey, text)
		}
		if index, ok := wholeNumber(mark(pod, lws+"worker-index")); ok {
			group, _ := wholeNumber(mark(pod, lws+"group-index"))
			if index == 0 {
				return group, nil
			}
			return group*workers() + index - 1, nil
		}
		if operatorRole(pod) != "" {
			if replica, ok := wholeNumber(cmp.Or(pod.Labels[rayReplicaKey], pod.Labels[grovePodIndexKey])); ok {
				host, _ := wholeNumber(pod.Labels[rayHostKey])
				return replica*hosts() + host, nil
			}
		}
		first := 0
		if job, _ := wholeNumber(mark(pod, jobSet+"job-index")); job > 0 {
			first = job * perJob()
		}
		for _, key := range keys {
			if index, ok := wholeNumber(mark(pod, key)); ok {
				return first + index - offset, nil
			}
		}
		return 0, errNoRank
	}
}

// workersPerLeader returns how many workers each group of a LeaderWorkerSet has.
func (r *reader) workersPerLeader() (workers int) {
	for _, pod := range r.pods {
		index, _ := wholeNumber(mark(pod, lws+"worker-index"))
		size, _ := wholeNumber(mark(pod, lws+"size"))
		workers = max(workers, index, size-1)
	}
	return workers
}
