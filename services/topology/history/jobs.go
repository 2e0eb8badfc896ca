package history

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxExportedPods bounds the memory of one export.
const maxExportedPods = 1_000_000

// ErrTooManyPods means that an export would be too large.
var ErrTooManyPods = fmt.Errorf("more than %d pods ran on GPUs in that time; ask for a shorter one", maxExportedPods)

// podRun is the revisions during which a pod with GPUs was on a node.
type podRun struct {
	store.Range
	uid     string
	created time.Time
	// ended is false if the pod was still running at the last revision.
	ended bool
}

// exportedGang is the pods of one workload.
type exportedGang struct {
	// sample is the one with the most GPUs.
	sample *pb.Fact
	gpus   uint32
	pods   []podRun
}

// jobExport gathers the workloads that ran during some revisions.
type jobExport struct {
	log    *store.Log
	state  *model.State
	wanted store.Range
	gangs  map[workload.Identity]*exportedGang
	pods   int
	// owners has the last version of each owner of a sample, by UID.
	owners map[string]*pb.Fact
}

// ExportJobs returns the workloads that ran on GPUs, as jobs to simulate. The state is the cluster's latest.
//
// A job is a time during which a workload had such pods on nodes, so one that restarted gives several.
// It has as many pods as ran at once, all like the one with the most GPUs.
func ExportJobs(ctx context.Context, log *store.Log, q Query, state *model.State) (*pb.ExportJobsResponse, error) {
	wanted, err := within(ctx, log, q)
	if err != nil {
		return nil, err
	}
	e := &jobExport{log: log, state: state, wanted: wanted, gangs: map[workload.Identity]*exportedGang{}, owners: map[string]*pb.Fact{}}
	if err := log.Versions(ctx, pb.Kind_KIND_POD, store.AllNamespaces, "", e.addPod); err != nil {
		return nil, err
	}
	if err := e.findOwners(ctx); err != nil {
		return nil, err
	}
	revisions := sets.New[uint64]()
	for _, g := range e.gangs {
		for _, pod := range g.pods {
			revisions.Insert(pod.First, pod.Last)
		}
	}
	times, err := log.Times(ctx, revisions.UnsortedList())
	if err != nil {
		return nil, err
	}

	from, to := log.Earliest, log.Now()
	if q.Since != nil && q.Since.AsTime().After(from) {
		from = q.Since.AsTime()
	}
	if q.At != nil {
		to = q.At.AsTime()
	}
	offset := func(t time.Time) float64 { return math.Round(min(max(t.Sub(from), 0), to.Sub(from)).Seconds()) }
	reply := &pb.ExportJobsResponse{Cluster: log.Cluster, StartTime: timestamppb.New(from)}
	for _, id := range slices.SortedFunc(maps.Keys(e.gangs), compareIdentities) {
		for _, pods := range overlapping(e.gangs[id].pods, func(pod podRun) store.Range { return pod.Range }) {
			job, created, end := e.describe(id, e.gangs[id]), pods[0].created, 0.0
			for _, pod := range pods {
				if pod.created.Before(created) {
					created = pod.created
				}
				if end = max(end, offset(times[pod.Last])); !pod.ended {
					end = offset(to)
				}
			}
			job.SubmitSeconds, job.DurationSeconds, job.Pods = offset(created), max(end-offset(times[pods[0].First]), 1), mostAtOnce(pods)
			reply.Jobs = append(reply.Jobs, job)
		}
	}
	slices.SortStableFunc(reply.Jobs, func(a, b *pb.TraceJob) int { return cmp.Compare(a.SubmitSeconds, b.SubmitSeconds) })
	uses := map[string]int{}
	for _, job := range reply.Jobs {
		if uses[job.Name]++; uses[job.Name] > 1 {
			job.Name = fmt.Sprintf("%s#%d", job.Name, uses[job.Name])
		}
	}
	return reply, nil
}

func compareIdentities(a, b workload.Identity) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.UID, b.UID))
}

// addPod takes the versions of each pod in order.
func (e *jobExport) addPod(pod *pb.Fact, during store.Range) error {
	current := e.state.Get(fact.KeyOf(pod))
	ended := during.Last < e.log.Range().Last || current.GetUid() != pod.Uid || fact.Finished(current.GetPod())
	if pod.GetPod().GetNodeName() == "" || fact.Finished(pod.GetPod()) || running.BelongsToNode(pod) || during.First > e.wanted.Last || ended && during.Last < e.wanted.First {
		return nil
	}
	gpus := running.GPUsOfFact(e.state, pod)
	if gpus == 0 {
		return nil
	}
	id := workload.Identify(pod)
	if names := workload.GroupNames(pod); len(names) > 0 { // its owners may be gone by now, so the name must do
		id = workload.Identity{Namespace: id.Namespace, Kind: workload.KindNamed, Name: names[0]}
	}
	g := e.gangs[id]
	if g == nil {
		g = &exportedGang{}
		e.gangs[id] = g
	}
	if gpus > g.gpus {
		g.sample, g.gpus = pod, gpus
	}
	if n := len(g.pods); n > 0 && g.pods[n-1].uid == pod.Uid {
		g.pods[n-1].Last, g.pods[n-1].ended = during.Last, ended
		return nil
	}
	if e.pods++; e.pods > maxExportedPods {
		return ErrTooManyPods
	}
	g.pods = append(g.pods, podRun{during, pod.Uid, pod.CreateTime.AsTime(), ended})
	return nil
}

// findOwners reads the samples' controllers, and then the controllers of those.
func (e *jobExport) findOwners(ctx context.Context) error {
	sought := sets.New[string]()
	for _, g := range e.gangs {
		sought.Insert(fact.Controller(g.sample).GetUid())
	}
	ownerKinds := workload.SizedOwnerKinds()
	for _, kind := range kinds.Owners {
		ownerKinds = append(ownerKinds, kind.ID)
	}
	for _, kind := range ownerKinds {
		err := e.log.Versions(ctx, kind, store.AllNamespaces, "", func(owner *pb.Fact, _ store.Range) error {
			if sought.Has(owner.Uid) {
				e.owners[owner.Uid] = owner
				sought.Insert(fact.Controller(owner).GetUid())
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// describe returns a job with all that does not depend on time.
func (e *jobExport) describe(id workload.Identity, g *exportedGang) *pb.TraceJob {
	var owners []*pb.Fact
	for f := e.owners[fact.Controller(g.sample).GetUid()]; f != nil && !slices.Contains(owners, f); f = e.owners[fact.Controller(f).GetUid()] {
		owners = append(owners, f)
	}
	pod := g.sample.GetPod()
	job := &pb.TraceJob{
		Name: id.Namespace + "/" + id.Name, Gpus: g.gpus, Cpus: float64(pod.Spec.GetRequests()["cpu"]) / 1000, Priority: pod.Spec.GetPriority(),
		TimeLimitSeconds: workload.TimeLimitOf(g.sample, owners).Seconds(), DoNotDisrupt: pod.DoNotDisrupt != "" || fact.Controller(g.sample) == nil,
	}
	if gang, err := workload.FromPods([]*pb.Fact{g.sample}, owners...); err == nil { // else it ran without its levels
		job.RequiredLevel = levelName(cmp.Or(gang.Required, gang.Roles[0].Required))
		job.PreferredLevel = levelName(cmp.Or(gang.Preferred, gang.Roles[0].Preferred))
	}
	return job
}

func levelName(l workload.Level) string {
	if l.Tier > 0 {
		return fmt.Sprint("tier-", l.Tier)
	}
	return l.Name
}

// mostAtOnce takes pods in the order of their starts.
func mostAtOnce(pods []podRun) (most uint32) {
	var ends []uint64
	for _, pod := range pods {
		if pod.ended {
			ends = append(ends, pod.Last)
		}
	}
	slices.Sort(ends)
	for i, pod := range pods {
		ended, _ := slices.BinarySearch(ends, pod.First+1)
		most = max(most, uint32(max(i+1-ended, 1)))
	}
	return min(most, workload.MaxPods)
}
