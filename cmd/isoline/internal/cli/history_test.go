package cli

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMoments(t *testing.T) {
	now := time.Date(2026, 3, 14, 9, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"2026-03-14T03:10:00Z":         "2026-03-14T03:10:00Z",
		"2026-03-14t03:10:00.25+02:00": "2026-03-14T01:10:00.25Z",
		"2026-03-14 03:10":             "2026-03-14T02:10:00Z",
		"2026-03-14":                   "2026-03-13T23:00:00Z",
		"03:10":                        "2026-03-14T02:10:00Z",
		"23:10:30":                     "2026-03-13T22:10:30Z",
		"0s":                           "2026-03-14T08:00:00Z",
		" 1.5h\r":                      "2026-03-14T06:30:00Z",
		"3d":                           "2026-03-11T08:00:00Z",
		"1w1d2h":                       "2026-03-06T06:00:00Z",
		"":                             "",
		"-2h":                          "",
		"2":                            "",
		"25:00":                        "",
		"9999999d":                     "",
		"yesterday":                    "",
	} {
		got, err := parseTime(text, now)
		if (err != nil) != (want == "") || err == nil && got.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%q: got %s, %v; want %q", text, got.UTC(), err, want)
		}
	}
}

func TestAPrintedTimeIsNotBeforeTheChangeThatItDates(t *testing.T) {
	change := time.Date(2026, 3, 14, 3, 10, 0, 250_001_000, time.UTC)
	if got, err := parseTime(localTime(timestamppb.New(change)), time.Now()); err != nil || got.Sub(change) != 999*time.Microsecond {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestHistorySubjects(t *testing.T) {
	object := func(kind pb.Kind, namespace, name string) *pb.GetHistoryRequest {
		return &pb.GetHistoryRequest{Subject: &pb.GetHistoryRequest_Object{Object: &pb.Key{Kind: kind, Namespace: namespace, Name: name}}}
	}
	for text, want := range map[string]*pb.GetHistoryRequest{
		"Nodes/a":       object(pb.Kind_KIND_NODE, "", "a"),
		"pod/ml/a":      object(pb.Kind_KIND_POD, "ml", "a"),
		"rule/gpu":      object(pb.Kind_KIND_NODE_READINESS_RULE, "", "gpu"),
		"binding/ml/a":  object(pb.Kind_KIND_RESOURCE_BINDING, "ml", "a"),
		"binding/a":     object(pb.Kind_KIND_CLUSTER_RESOURCE_BINDING, "", "a"),
		"domain/rack-7": {Subject: &pb.GetHistoryRequest_Domain{Domain: "rack-7"}},
		"gang/ml/train": {Subject: &pb.GetHistoryRequest_Gang{Gang: "ml/train"}},
		"pod/a":         object(pb.Kind_KIND_POD, "default", "a"),
		"pod/a -n ml":   object(pb.Kind_KIND_POD, "ml", "a"),
		"node/a -n ml":  object(pb.Kind_KIND_NODE, "", "a"),
		"a":             nil,
		"pod/ml/":       nil,
		"nod/a":         nil,
	} {
		subject, namespace, _ := strings.Cut(text, " -n ")
		if got, err := historyRequests(subject, namespace); (err != nil) != (want == nil) || err == nil && !proto.Equal(got[0], want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestGangSubjects(t *testing.T) {
	for text, want := range map[string]string{
		"train":           "default/train",
		"train -n ml":     "ml/train",
		"ml/train":        "ml/train Ml/default/train",
		"ml/train -n ml":  "ml/train Ml/ml/train",
		"job/train":       "job/train Job/default/train",
		"job/train -n ml": "Job/ml/train job/train",
		"tfjob/ml/train":  "Tfjob/ml/train tfjob/ml/train",
		"gang/ml/train":   "ml/train gang/ml/train",
		"JobSet/ml/train": "JobSet/ml/train",
		"/train":          "/train",
	} {
		gang, namespace, _ := strings.Cut(text, " -n ")
		if got := strings.Join(gangSubjects(gang, namespace), " "); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
