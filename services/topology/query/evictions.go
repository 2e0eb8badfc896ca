package query

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/utils/lru"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/evictions"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

const (
	// maxQuestions is for how many plans a replica remembers the request, so that the id is enough to apply one.
	maxQuestions = 32
	maxPlans     = 500
)

// registerPlans adds the service that makes plans, and the one that carries them out.
func (s *Server) registerPlans(r grpc.ServiceRegistrar) {
	questions := lru.New(maxQuestions)
	pb.RegisterPlanServiceServer(r, rememberingPlanServer{planServer{Server: s}, questions})
	pb.RegisterEvictionServiceServer(r, evictionServer{Server: s, questions: questions})
}

// rememberingPlanServer notes the requests that give plans which can be applied.
type rememberingPlanServer struct {
	planServer
	// questions has an [pb.ApplyPlanRequest] with only its question, by the plan's id.
	questions *lru.Cache
}

func (s rememberingPlanServer) PlanDefragmentation(ctx context.Context, req *pb.PlanDefragmentationRequest) (*pb.Plan, error) {
	reply, err := s.planServer.PlanDefragmentation(ctx, req)
	if reply.GetId() != "" && req.At == nil {
		s.questions.Add(reply.Id, &pb.ApplyPlanRequest{Question: &pb.ApplyPlanRequest_Defragmentation{Defragmentation: req}})
	}
	return reply, err
}

func (s rememberingPlanServer) PlanDrain(ctx context.Context, req *pb.PlanDrainRequest) (*pb.Plan, error) {
	reply, err := s.planServer.PlanDrain(ctx, req)
	if reply.GetId() != "" && req.At == nil {
		s.questions.Add(reply.Id, &pb.ApplyPlanRequest{Question: &pb.ApplyPlanRequest_Drain{Drain: req}})
	}
	return reply, err
}

// observed returns a function that passes on what a planner returns, and shows it to any observer.
func (s planServer) observed(q *inquiry, v *view.View) func(*disruption.Plan, error) (*disruption.Plan, error) {
	return func(p *disruption.Plan, err error) (*disruption.Plan, error) {
		if err == nil && s.observe != nil {
			s.observe(q, v, p)
		}
		return p, err
	}
}

type evictionServer struct {
	pb.UnimplementedEvictionServiceServer
	*Server
	questions *lru.Cache
}

func clusterOf(v *view.View, now time.Time) evictions.Cluster {
	return evictions.Cluster{State: v.State, Tree: v.Tree, Gangs: v.Gangs, Now: now}
}

func appliedPlans(v *view.View, id string, now time.Time) []*pb.PlanStatus {
	p := v.Plan(pb.Feature_FEATURE_EVICTIONS)
	return clusterOf(v, now).List(id, p.Page, func(step plan.Step) string {
		if halted := v.Halted(p, now); halted != "" {
			return halted
		}
		if !v.Detached && !writesEvictions(v) {
			return "a writer with --write evictions"
		}
		return v.WaitsFor(p, step)
	})
}

func writesEvictions(v *view.View) bool {
	return slices.Contains(v.Writer.GetFeatures(), pb.Feature_FEATURE_EVICTIONS)
}

// find returns a recorded plan of any cluster if none is named, or nil.
func (s evictionServer) find(cluster, id string) (*pb.PlanStatus, error) {
	views, err := s.views(cluster)
	for _, v := range views {
		if found := appliedPlans(v, id, time.Now()); len(found) > 0 {
			return found[0], nil
		}
	}
	return nil, err
}

func isRunning(p *pb.PlanStatus) bool { return p.GetState() == pb.PlanState_PLAN_STATE_RUNNING }

func (s evictionServer) ApplyPlan(ctx context.Context, req *pb.ApplyPlanRequest) (*pb.ApplyPlanResponse, error) {
	if err := s.live(); err != nil {
		return nil, err
	}
	if recorded, err := s.find(req.Cluster, req.Id); err != nil || isRunning(recorded) {
		return &pb.ApplyPlanResponse{Plan: recorded}, err
	}
	planned, request, err := s.planAgain(ctx, req)
	if err != nil {
		return nil, err
	}
	refuse := func(why error) error {
		return status.Errorf(codes.FailedPrecondition, "plan %s was not applied: %v", req.Id, why)
	}
	draft, err := clusterOf(planned, time.Now()).Prepare(request)
	if err != nil {
		return nil, refuse(err)
	}
	_, err = s.decide(ctx, planned.Cluster, func(v *view.View) ([]*pb.Delta, error) {
		now := time.Now()
		switch halted := v.Halted(v.Plan(pb.Feature_FEATURE_EVICTIONS), now); {
		case slices.ContainsFunc(appliedPlans(v, req.Id, now), isRunning):
			return nil, nil
		case !writesEvictions(v):
			return nil, refuse(errors.New("the cluster has no writer with --write evictions"))
		case halted != "":
			return nil, refuse(errors.New("the cluster waits for " + halted))
		}
		records, err := clusterOf(v, now).Start(draft)
		if err != nil {
			return nil, refuse(err)
		}
		return records, nil
	})
	if err != nil {
		return nil, err
	}
	recorded, err := s.find(planned.Cluster, req.Id)
	return &pb.ApplyPlanResponse{Plan: recorded, Warnings: draft.Warnings()}, err
}

// planAgain asks a request's question, and fails unless the answer is still the plan that it names.
func (s evictionServer) planAgain(ctx context.Context, req *pb.ApplyPlanRequest) (planned *view.View, request evictions.Request, err error) {
	question := req
	if req.Question == nil {
		remembered, _ := s.questions.Get(req.Id)
		if question, _ = remembered.(*pb.ApplyPlanRequest); question == nil {
			return nil, request, status.Errorf(codes.NotFound,
				"this replica does not remember the plan %s; repeat the plan's arguments: its nodes or selector, its manifest, or --defrag", req.Id)
		}
	}
	if question.GetDrain().GetAt() != nil || question.GetDefragmentation().GetAt() != nil {
		return nil, request, invalid("", errors.New("a plan for the past cannot be applied"))
	}
	planner := planServer{Server: s.Server, observe: func(q *inquiry, v *view.View, p *disruption.Plan) {
		if p.Report.Id == req.Id {
			planned, request.Plan, request.For = v, p, q.First
		}
	}}
	var report *pb.Plan
	if request.Cordon = req.Cordon; question.GetDrain() != nil {
		request.Cause = pb.EvictionCause_EVICTION_CAUSE_DRAIN
		report, err = planner.PlanDrain(ctx, question.GetDrain())
	} else {
		request.Cause = pb.EvictionCause_EVICTION_CAUSE_DEFRAGMENTATION
		report, err = planner.PlanDefragmentation(ctx, question.GetDefragmentation())
	}
	switch {
	case err != nil:
	case planned == nil:
		err = status.Errorf(codes.FailedPrecondition,
			"plan %s was not applied: the cluster has changed or the arguments differ; the plan would now be: %s", req.Id, report.Summary)
	case req.Cluster != "" && req.Cluster != planned.Cluster:
		err = status.Errorf(codes.FailedPrecondition, "plan %s was not applied: it is for the cluster %s, not %s", req.Id, planned.Cluster, req.Cluster)
	}
	return planned, request, err
}

func (s evictionServer) StopPlan(ctx context.Context, req *pb.StopPlanRequest) (*pb.StopPlanResponse, error) {
	recorded, err := s.find(req.Cluster, req.Id)
	if err != nil {
		return nil, err
	}
	if recorded == nil {
		return nil, status.Errorf(codes.NotFound, "no plan %s has been applied lately", req.Id)
	}
	if _, err = s.decide(ctx, recorded.Cluster, func(v *view.View) ([]*pb.Delta, error) { return clusterOf(v, time.Now()).Stop(req.Id), nil }); err != nil {
		return nil, err
	}
	recorded, err = s.find(recorded.Cluster, req.Id)
	return &pb.StopPlanResponse{Plan: recorded}, err
}

func (s evictionServer) ListAppliedPlans(ctx context.Context, req *pb.ListAppliedPlansRequest) (*pb.ListAppliedPlansResponse, error) {
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}
	reply, now := &pb.ListAppliedPlansResponse{}, timeOf(req.At)
	for v, err := range s.asOf(ctx, views, req.At) {
		if err != nil {
			return nil, err
		}
		plans := appliedPlans(v, req.Id, now)
		reply.Bases = append(reply.Bases, v.Basis(now, v.Plan(pb.Feature_FEATURE_EVICTIONS).Needs...))
		reply.Plans = append(reply.Plans, plans[:min(len(plans), maxPlans)]...)
	}
	return reply, nil
}
