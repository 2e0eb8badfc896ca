package query

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/history"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

const defaultHistoryPageSize = 50

type historyServer struct {
	pb.UnimplementedHistoryServiceServer
	*Server
}

func (s historyServer) GetHistory(ctx context.Context, req *pb.GetHistoryRequest) (*pb.GetHistoryResponse, error) {
	if err := cmp.Or(s.live(), checkHistoryRequest(req)); err != nil {
		return nil, err
	}
	q, cluster := history.Query{Since: req.Since, At: req.At, Size: int(cmp.Or(req.PageSize, defaultHistoryPageSize))}, req.Cluster
	if req.PageToken != "" {
		// A token is the cluster and the next revision.
		name, revision, ok := readPageToken(req.PageToken)
		q.From, _ = strconv.ParseUint(revision, 10, 63)
		if !ok || q.From == 0 || cluster != "" && cluster != name {
			return nil, badPageToken("GetHistory")
		}
		cluster = name
	}
	views, err := s.views(cluster)
	if err != nil {
		return nil, err
	}

	var (
		reply   *pb.GetHistoryResponse
		knowing []string
	)
	for _, v := range views {
		err := s.store.Browse(ctx, v.Cluster, func(log *store.Log) error {
			subject, err := subjectOf(ctx, log, v, req)
			if err != nil {
				return err
			}
			if known, err := subject.Known(ctx, log); err != nil || !known {
				return err
			}
			if knowing = append(knowing, v.Cluster); len(knowing) == 1 {
				reply, err = historyPage(ctx, log, subject, q)
				if err == nil && req.PageToken == "" {
					reply.GangSummary, err = history.Summarize(ctx, log, subject, q, v.State)
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	switch len(knowing) {
	case 0:
		return nil, status.Errorf(codes.NotFound, "there is no history for %q", subjectName(req))
	case 1:
		return reply, nil
	}
	return nil, status.Errorf(codes.InvalidArgument, "several clusters know %q; name one of %s", subjectName(req), plan.List(knowing))
}

func checkHistoryRequest(req *pb.GetHistoryRequest) error {
	if err := cmp.Or(checkTime("since", req.Since), checkTime("at", req.At)); err != nil {
		return err
	}
	switch namespace, name, _ := strings.Cut(req.GetGang(), "/"); {
	case req.Since != nil && req.At != nil && req.Since.AsTime().After(req.At.AsTime()):
		return status.Error(codes.InvalidArgument, "since is later than at")
	case strings.ContainsRune(subjectName(req), 0):
		return status.Error(codes.InvalidArgument, "the subject holds a NUL character")
	case req.GetGang() != "" && (namespace == "" || name == ""):
		return status.Errorf(codes.InvalidArgument, "gang: %q is not NAMESPACE/NAME", req.GetGang())
	}
	return nil
}

func subjectName(req *pb.GetHistoryRequest) string {
	switch subject := req.Subject.(type) {
	case *pb.GetHistoryRequest_Domain:
		return "domain/" + subject.Domain
	case *pb.GetHistoryRequest_Gang:
		return "gang/" + subject.Gang
	}
	return fact.FromProto(req.GetObject()).String()
}

func subjectOf(ctx context.Context, log *store.Log, v *view.View, req *pb.GetHistoryRequest) (*history.Subject, error) {
	switch subject := req.Subject.(type) {
	case *pb.GetHistoryRequest_Domain:
		return history.Domain(ctx, log, v, subject.Domain)
	case *pb.GetHistoryRequest_Gang:
		return history.Gang(ctx, log, subject.Gang)
	}
	if key := req.GetObject(); key.GetKind() == pb.Kind_KIND_NODE && key.Namespace == "" {
		return history.Node(ctx, log, key.Name)
	}
	return history.Object(fact.FromProto(req.GetObject())), nil
}

func historyPage(ctx context.Context, log *store.Log, subject *history.Subject, q history.Query) (*pb.GetHistoryResponse, error) {
	page, err := history.Read(ctx, log, subject, q)
	if err != nil {
		return nil, err
	}
	reply := &pb.GetHistoryResponse{Cluster: log.Cluster, Entries: page.Entries, EarliestTime: timestamppb.New(log.Earliest)}
	if page.Next > 0 {
		reply.NextPageToken = pageToken(log.Cluster, strconv.FormatUint(page.Next, 10))
	}
	return reply, nil
}
