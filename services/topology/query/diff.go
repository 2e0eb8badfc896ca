package query

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

// approvalSeparator joins the [view.Plan.BrakeID] of each of a diff's features into its approval id.
const approvalSeparator = "-"

func (s topologyServer) GetDiff(_ context.Context, req *pb.GetDiffRequest) (*pb.GetDiffResponse, error) {
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}
	reply, now := &pb.GetDiffResponse{}, time.Now()
	for _, v := range views {
		diff := &pb.Diff{Basis: v.Basis(now, needs(v, req.Features)...)}
		var braked []string
		for i := range v.Plans {
			if p := &v.Plans[i]; len(req.Features) == 0 || slices.Contains(req.Features, p.Feature) {
				addWrites(diff, v, p, now)
				if p.Braked() {
					braked = append(braked, p.BrakeID())
				}
			}
		}
		diff.ApprovalId = strings.Join(braked, approvalSeparator)
		reply.Clusters = append(reply.Clusters, diff)
	}
	return reply, nil
}

func addWrites(diff *pb.Diff, v *view.View, p *view.Plan, now time.Time) {
	halted := v.Halted(p, now)
	var unwritable string
	if !v.Detached && !slices.Contains(v.Writer.GetFeatures(), p.Feature) {
		unwritable = "a writer with --write " + fact.FeatureName(p.Feature)
	}
	for step := range p.Steps() {
		if step.Announces() {
			continue
		}
		if diff.WriteCount++; len(diff.Writes) == maxWrites {
			continue
		}
		waitsFor := v.WaitsFor(p, step)
		if waitsFor == view.AwaitingPermit && (v.Detached || unwritable != "") {
			waitsFor = "" // the brake would let it pass
		}
		diff.Writes = append(diff.Writes, &pb.PendingWrite{
			Feature: p.Feature, Target: step.Intent.Target, Part: step.Intent.Part, Summary: step.Intent.Summary,
			WaitsFor: cmp.Or(halted, waitsFor, unwritable, retry(v, step)),
		})
	}
}

func retry(v *view.View, step plan.Step) string {
	if record := v.Failure(step.Target(), step.Intent.Part); record != nil {
		return "a retry after: " + record.GetFailure().GetError()
	}
	return ""
}
