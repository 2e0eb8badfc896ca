package query

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxExplained is how many gangs of one name are explained afresh in one reply.
const maxExplained = 10

type gangServer struct {
	pb.UnimplementedGangServiceServer
	*Server
}

func (s gangServer) ListGangs(ctx context.Context, req *pb.ListGangsRequest) (*pb.ListGangsResponse, error) {
	// A token is the cluster and key of the last gang returned.
	lastCluster, lastKey, ok := readPageToken(req.PageToken)
	lastNamespace, lastName, whole := strings.Cut(lastKey, "/")
	if !ok || !whole && req.PageToken != "" {
		return nil, badPageToken("ListGangs")
	}
	selector, err := labels.Parse(req.Selector)
	if err != nil {
		return nil, invalid("selector: ", err)
	}
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}

	reply, now, bytes, last := &pb.ListGangsResponse{}, timeOf(req.At), 0, ""
	for v, err := range s.asOf(ctx, views, req.At) {
		if err != nil {
			return nil, err
		}
		reply.Bases = append(reply.Bases, v.Basis(now, v.Plan(pb.Feature_FEATURE_GANGS).Needs...))
		if req.PageToken == "" && selector.Empty() {
			reply.Reservations = append(reply.Reservations, gangs.Reservations(v.State, req.Namespace, req.Name, now)...)
		}
		if v.Cluster < lastCluster || reply.NextPageToken != "" {
			continue
		}
		filter := gangs.Filter{Namespace: req.Namespace, Name: req.Name, Selector: selector}
		if v.Cluster == lastCluster {
			filter.After = fact.Key{Kind: pb.Kind_KIND_HOLD, Namespace: lastNamespace, Name: lastName}
		}
		starts := v.Gangs.EstimatedStarts(ctx, v.State, v.Tree, now)
		for key, gang := range v.Gangs.List(v.State, v.Tree, filter) {
			if start, known := starts[key]; known {
				gang.EstimatedStartTime = timestamppb.New(start)
			}
			if req.Name != "" && len(reply.Gangs) < maxExplained {
				if err := v.Gangs.Explain(ctx, v.State, v.Tree, now, key, gang); err != nil {
					return nil, err
				}
			}
			bytes += proto.Size(gang)
			if n := len(reply.Gangs); n == int(cmp.Or(req.PageSize, defaultPageSize)) || n > 0 && bytes > maxPageBytes {
				reply.NextPageToken = last
				break
			}
			reply.Gangs, last = append(reply.Gangs, gang), pageToken(v.Cluster, key.Namespace+"/"+key.Name)
		}
	}
	return reply, nil
}

func (s gangServer) Reserve(ctx context.Context, req *pb.ReserveRequest) (reply *pb.ReserveResponse, err error) {
	r := gangs.Request{Namespace: cmp.Or(req.Namespace, metav1.NamespaceDefault), Name: req.Name, Holder: req.Holder}
	m, err := workload.ReadManifest("manifest", strings.NewReader(req.Manifest), r.Namespace)
	if err == nil {
		err = checkNamespace(m, r.Namespace)
	}
	if err != nil {
		return nil, invalid("", err)
	}
	named, err := s.oneView(req.Cluster)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256([]byte(req.Manifest))
	_, err = s.decide(ctx, named.Cluster, func(v *view.View) (records []*pb.Delta, err error) {
		r.Now = time.Now()
		q := &inquiry{now: r.Now}
		if q.Manifest, err = m.In(v.State); err == nil {
			err = checkNamespace(q.Manifest, r.Namespace)
		}
		if err != nil {
			return nil, invalid("", err)
		}
		basis := q.gangBasis(v)
		if basis.Stale && !r.InForce(v.State) {
			reply = &pb.ReserveResponse{Placement: &pb.ClusterPlacement{Basis: basis, Verdict: pb.Verdict_VERDICT_STALE, Summary: staleSummary(basis)}}
			return nil, nil
		}
		switch records, reply, err = r.ReserveIn(ctx, q.snapshot(v), q.Gang, digest[:], req.Ttl.AsDuration()); {
		case errors.Is(err, gangs.ErrTaken):
			return nil, status.Error(codes.AlreadyExists, err.Error())
		case errors.Is(err, gangs.ErrTooMany):
			return nil, status.Error(codes.ResourceExhausted, err.Error())
		case err != nil:
			return nil, placementError(ctx, err)
		}
		reply.Placement.Basis = basis
		q.remark(&reply.Placement.NotEvaluated, &reply.Placement.Warnings)
		return records, nil
	})
	return reply, err
}

// checkNamespace refuses a manifest with a pod outside a reservation's namespace.
func checkNamespace(m *workload.Manifest, namespace string) error {
	for _, role := range m.Gang.Roles {
		for _, pod := range role.Members {
			if pod.Namespace != namespace {
				return fmt.Errorf("manifest: pod %s is in the namespace %s, but the reservation is in %s", pod.Name, pod.Namespace, namespace)
			}
		}
	}
	return nil
}

func (s gangServer) Release(ctx context.Context, req *pb.ReleaseRequest) (*pb.ReleaseResponse, error) {
	named, err := s.oneView(req.Cluster)
	if err != nil {
		return nil, err
	}
	reply := &pb.ReleaseResponse{}
	_, err = s.decide(ctx, named.Cluster, func(v *view.View) ([]*pb.Delta, error) {
		r := gangs.Request{Namespace: cmp.Or(req.Namespace, metav1.NamespaceDefault), Name: req.Name, Holder: req.Holder, Now: time.Now()}
		records, err := r.Release(v.State)
		if err != nil {
			return nil, status.Error(codes.FailedPrecondition, err.Error())
		}
		reply.Released = new(len(records) > 0)
		return records, nil
	})
	return reply, err
}
