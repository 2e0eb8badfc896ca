package query

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// placementRequest is what the requests of the service have in common.
type placementRequest interface {
	GetManifest() string
	GetNamespace() string
	GetCluster() string
	GetClusterSelector() string
	GetAt() *timestamppb.Timestamp
}

// whatIfOf returns nil for a request that has none, as those for plans do.
func whatIfOf(req placementRequest) *pb.WhatIf {
	if req, ok := req.(interface{ GetWhatIf() *pb.WhatIf }); ok {
		return req.GetWhatIf()
	}
	return nil
}

// inquiry is a manifest as it would be in one cluster, with the time that is asked about.
type inquiry struct {
	*workload.Manifest
	now time.Time
}

// pace says whether a question may be put to several clusters at once.
type pace bool

const (
	oneByOne   pace = false
	inParallel pace = true
)

// askEach puts a question about a manifest to each of the request's clusters. The manifest's priorities, gates
// and default levels depend on the cluster. Clusters in which it reads alike share it, so ask must not modify it.
func askEach[T any](ctx context.Context, s *Server, req placementRequest, how pace, ask func(*inquiry, *view.View) (T, error)) (answers []T, err error) {
	parsed, err := workload.ParseManifest("manifest", strings.NewReader(req.GetManifest()), req.GetNamespace())
	if err != nil {
		return nil, invalid("", err)
	}
	views, err := s.selected(ctx, req)
	var latest atomic.Pointer[workload.Manifest]
	if err == nil {
		now := timeOf(req.GetAt())
		parallel := how == inParallel && req.GetAt() == nil // a past view is good only until the next is taken
		answers, err = mapViews(withChanges(views, whatIfOf(req), req.GetNamespace()), parallel, func(v *view.View) (none T, err error) {
			m := latest.Load()
			if m == nil || !m.SameIn(v.State) {
				if m, err = parsed.In(v.State); err != nil {
					return none, invalid("", err)
				}
				latest.Store(m)
			}
			return ask(&inquiry{Manifest: m, now: now}, v)
		})
	}
	if latest.Load() == nil { // a faulty manifest is refused even if there is no cluster to ask
		if _, fault := parsed.In(nil); fault != nil && !errors.Is(fault, workload.ErrNeedsCluster) {
			return nil, invalid("", fault)
		}
	}
	return answers, err
}

// snapshot returns a cluster as the gang queue would see it for the manifest's pods.
func (q *inquiry) snapshot(v *view.View) *placement.Snapshot {
	return placement.NewSnapshot(v.State, q.snapshotOptions(v))
}

func (q *inquiry) snapshotOptions(v *view.View) placement.SnapshotOptions {
	return placement.SnapshotOptions{Tree: v.Tree, Now: q.now, Reserved: v.Gangs.Reserved, Claims: q.Claims}
}

// placementError blames the manifest, unless the caller has left.
func placementError(ctx context.Context, err error) error {
	return cmp.Or(ctx.Err(), invalid("manifest: ", err))
}

// gangBasis covers the domains as well.
func (q *inquiry) gangBasis(v *view.View) *pb.Basis {
	kinds := slices.Concat(placement.Needs(), needs(v, []pb.Feature{pb.Feature_FEATURE_HYPERNODES}))
	slices.Sort(kinds)
	return v.Basis(q.now, slices.Compact(kinds)...)
}

// remark puts the manifest's remarks before those of an answer.
func (q *inquiry) remark(notEvaluated, warnings *[]string) {
	*notEvaluated, *warnings = slices.Concat(q.NotEvaluated, *notEvaluated), slices.Concat(q.Warnings, *warnings)
}

// addNotEvaluated adds one cluster's lines to those at the top of a reply.
func addNotEvaluated(top *[]string, lines []string) {
	for _, line := range lines {
		if !slices.Contains(*top, line) {
			*top = append(*top, line)
		}
	}
}

func staleSummary(b *pb.Basis) string { return "a stale cluster gets no new pods: " + b.StaleReason }
