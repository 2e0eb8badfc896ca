package upgrade

import (
	"flag"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

const dumpFile = "testdata/released.sql"

var record = flag.Bool("record", false, "write "+dumpFile+" again")

func TestRecordTheDump(t *testing.T) {
	if !*record {
		t.Skip("run `make upgrade-dump`")
	}
	s := newScene(t)
	s.exercise()
	harness.Must(t, s.releasedQuery(s.Topology, "cluster", "pause", s.Cluster).Err())
	s.Writer.Stop()
	s.Watcher.Stop()
	s.Topology.Stop()
	dump, err := exec.CommandContext(t.Context(), "pg_dump", "--no-owner", "--rows-per-insert=1000", s.DatabaseURL).Output()
	harness.Must(t, err)
	// What is left runs without psql, and on any version of Postgres.
	dump = regexp.MustCompile(`(?m)^(--.*|\\.*|SET .*|)\n`).ReplaceAll(dump, nil)
	harness.Must(t, os.WriteFile(dumpFile, append([]byte("-- Written by `make upgrade-dump`. Do not edit.\n"), dump...), 0o644))
}

func restore(t *testing.T) (url string) {
	dump, err := os.ReadFile(dumpFile)
	harness.Must(t, err)
	url = pgtest.URL(t)
	pgtest.Execute(t, url, string(dump))
	return url
}

func count(t *testing.T, url, rows string) (n int) {
	conn, err := pgx.Connect(t.Context(), url)
	harness.Must(t, err)
	defer func() { _ = conn.Close(t.Context()) }()
	harness.Must(t, conn.QueryRow(t.Context(), "SELECT count(*) FROM "+rows).Scan(&n))
	return n
}

func TestTheReleasedDatabaseOpensWholeAndNeedsNoWrite(t *testing.T) {
	url := restore(t)
	wantFacts, wantWrites := count(t, url, "facts"), count(t, url, "write_log")
	db, err := store.Open(t.Context(), url, noop.NewTracerProvider())
	harness.Must(t, err)
	defer db.Close()
	harness.Must(t, db.Migrate(t.Context()))

	loaded := map[fact.Key]*pb.Fact{}
	head, err := db.Load(t.Context(), "test", func(f *pb.Fact) { loaded[fact.KeyOf(f)] = f })
	harness.Must(t, err)
	replayed, writes := map[fact.Key]*pb.Fact{}, 0
	for at := (model.Position{}); at.Revision < head.Revision; {
		entries, err := db.ReadDetailed(t.Context(), "test", at)
		harness.Must(t, err)
		for _, entry := range entries {
			for _, delta := range entry.Deltas {
				if delete(replayed, fact.Target(delta)); delta.GetPut() != nil {
					replayed[fact.Target(delta)] = delta.GetPut()
				}
			}
			at, writes = entry.Position, writes+len(entry.Writes)
		}
	}
	if len(loaded) != wantFacts || writes != wantWrites || writes == 0 {
		t.Errorf("read %d of %d facts and %d of %d writes", len(loaded), wantFacts, writes, wantWrites)
	}
	if diff := cmp.Diff(loaded, replayed, protocmp.Transform()); diff != "" {
		t.Errorf("the log does not lead to the facts:\n%s", diff)
	}

	// Holds and allotments run out, so the results run as of the dump's last moment.
	deriver, again := view.NewDeriver("test"), store.Commit{Cluster: "test"}
	for _, f := range loaded {
		deriver.Apply(fact.Put(proto.CloneOf(f)))
		again.Deltas = append(again.Deltas, fact.Put(f))
	}
	v := deriver.Derive(view.DeriveInput{Position: head, Now: head.Time})
	for _, kind := range []pb.Kind{pb.Kind_KIND_HOLD, pb.Kind_KIND_ALLOTMENT, pb.Kind_KIND_PAUSE, pb.Kind_KIND_HYPER_NODE, pb.Kind_KIND_POD_GROUP} {
		if v.Count(kind) == 0 {
			t.Errorf("there is no %s", fact.KindName(kind))
		}
	}
	for _, p := range v.Plans {
		for step := range p.Steps() {
			if !step.Announces() {
				t.Errorf("would write to %s: %s", step.Target(), step.Intent.Summary)
			}
		}
		for decision := range p.Decisions() {
			t.Errorf("would decide %v", decision.Delta)
		}
	}
	entries, err := db.Commit(t.Context(), again)
	if harness.Must(t, err); entries[0].Appended() {
		t.Errorf("the same facts are stored as changes: %v", entries[0].Deltas)
	}
}

func TestTodaysServiceAnswersFromTheReleasedDatabase(t *testing.T) {
	service := harness.Start(t, harness.Command{Args: []string{"topology", "--database-url", restore(t), "--retention", "876000h"}})
	service.WaitReady()
	status, err := pb.NewTopologyServiceClient(dial(t, service)).GetStatus(t.Context(), &pb.GetStatusRequest{})
	harness.Must(t, err)
	last := status.Clusters[0].Basis.Time.AsTime().Format(time.RFC3339Nano)
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"status"}, "paused"},
		{[]string{"tree", "--at", last}, "rack-round-2"},
		{[]string{"history", "node/round-1"}, "readiness.k8s.io/gpu-health"},
		{[]string{"history", "domain/rack-round-2"}, "create for rack-round-2"},
		{[]string{"history", "gang/default/train-00001"}, "train-00001-0"},
		{[]string{"history", "binding/default/round-1"}, "east"},
	} {
		shows(t, func() harness.Result { return service.Query(c.args...) }, c.want)
	}
}
