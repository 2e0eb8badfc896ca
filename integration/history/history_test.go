package history_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/rpc"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) { harness.Main(m) }

// TestWhatChangedUnderAJob plays the story of docs/history.md, and then asks about it.
func TestWhatChangedUnderAJob(t *testing.T) {
	w := newWorld(t)
	w.save()
	w.startGang()
	w.save()

	w.night = time.Now()
	w.patchNode(moved, `{"metadata":{"labels":{%q:"rack-1-2"}}}`, sandbox.RackLabel)
	w.awaitHistory("node/"+moved, "write applied: remove "+moved, "write applied: add "+moved)
	w.settle()
	w.morning = time.Now()
	w.save()

	// The taint that this calls for is refused at first.
	w.grantWriter(sandbox.Rule(sandbox.Read, "*"))
	harness.Must(t, w.Sandbox.SetCondition(t.Context(), broken, "Driver", corev1.ConditionFalse))
	w.awaitHistory("node/"+broken, `write failed: add readiness.k8s.io/gpu:NoSchedule \(rule gpu\): .*forbidden`)
	w.save()
	w.grantWriter(sandbox.Rule(sandbox.ReadWrite, "*"))
	w.awaitHistory("node/"+broken, `write applied: add readiness.k8s.io/gpu`, `taints: \+ readiness.k8s.io/gpu:NoSchedule`)
	w.save()

	t.Run("past answers equal those given at the time", w.pastAnswers)
	t.Run("a node's change comes with its writes and their trace", w.nodeHistory)
	t.Run("a gang, a domain and a rule have histories", w.otherHistories)
	t.Run("bad questions are refused", w.refusals)
	t.Run("the SQL in the manual works", w.manualSQL)
	t.Run("a reboot into another kernel shows under the gang", w.reboot)
	t.Run("the example client works", w.exampleClient)
	t.Run("a cluster without a watcher was stale", w.staleness)
	t.Run("a time past the retention names the earliest", w.retention)
}

func (w *world) pastAnswers(t *testing.T) {
	distinct := map[string]bool{}
	for _, s := range w.saved {
		if diff := cmp.Diff(s.result, w.Query(append(s.args, "--at", s.at)...)); diff != "" {
			t.Errorf("%v at %s (-then +now):\n%s", s.args, s.at, diff)
		}
		distinct[s.result.Stdout] = true
	}
	if len(distinct) != len(w.saved) {
		t.Errorf("only %d of %d saved answers differ", len(distinct), len(w.saved))
	}
	if n := w.Topology.Metrics().Sum("isoline_past_states"); n != 2 {
		t.Errorf("%v past states are in memory, want the limit of 2", n)
	}
	matches(t, w.Query("tree", "--at", "0s"), `^Cluster test at revision \d+, as of 20`)
}

func (w *world) nodeHistory(t *testing.T) {
	reply := &pb.GetHistoryResponse{}
	decode(t, w.Query("history", "node/"+moved, "--since", stamp(w.night), "-o", "json"), reply)
	if len(reply.Entries) != 1 || len(reply.Entries[0].Changes) != 1 {
		t.Fatalf("got %v", reply)
	}
	entry := reply.Entries[0]
	if f := entry.Changes[0].Fields; len(f) != 1 || f[0].Path != "labels["+sandbox.RackLabel+"]" || f[0].GetBefore() != "rack-1-1" || f[0].GetAfter() != "rack-1-2" {
		t.Errorf("the fields are %v", f)
	}
	if len(entry.Writes) != 2 {
		t.Errorf("want a write to each rack, got %v", entry.Writes)
	}
	for _, recorded := range entry.Writes {
		write := recorded.Write
		if write.Target.Kind != pb.Kind_KIND_HYPER_NODE || write.Outcome.Result != pb.OutcomeResult_OUTCOME_RESULT_APPLIED || write.TraceId != entry.TraceId {
			t.Errorf("in trace %s: %v", entry.TraceId, write)
		}
	}
	harness.Eventually(t, func() error {
		if !slices.ContainsFunc(w.traces.ByTrace()[entry.TraceId], func(s harness.Span) bool { return s.Service == "isoline-writer" }) {
			return fmt.Errorf("the writer has no span in trace %q", entry.TraceId)
		}
		return nil
	})
}

func (w *world) otherHistories(t *testing.T) {
	const move = `node/` + moved + `  labels\[.*\]: rack-1-1 -> rack-1-2`
	story := w.Query("history", "gang/default/train", "--since", stamp(w.night), "--at", stamp(w.morning))
	matches(t, story, move, `trace [0-9a-f]{32}`, `=> hypernode/.*write applied`)
	matches(t, w.Query("history", "gang/default/train"),
		`pod/default/train-0  added`, `hold/default/train\S*  added`, `=> pod/default/train-1  write applied`, `schedulingGates: - isoline.dev/placement`)
	matches(t, w.Query("history", "domain/rack-1-1"), move, `hypernode/.*spec.members: - `+moved)
	matches(t, w.Query("history", "domain/block-1", "--limit", "1"), `There is more`)
	matches(t, w.Query("history", "rule/gpu"),
		`elsewhere: node/`+broken+`  conditions: Driver=True -> Driver=False`, `=> node/`+broken+`  write failed`, `=> node/`+broken+`  write applied`)
	matches(t, w.Query("history", "node/"+broken, "--since", "3d", "--limit", "0"), `node/`+broken+`  added`)
}

func (w *world) reboot(t *testing.T) {
	writes := len(w.Writes())
	_, err := w.Sandbox.Client.CoreV1().Nodes().PatchStatus(t.Context(), moved, []byte(`{"status":{"nodeInfo":{"bootID":"second","kernelVersion":"6.11.0"}}}`))
	harness.Must(t, err)
	w.awaitHistory("node/"+moved, `nodeInfo.bootId: .*second`, `nodeInfo.kernelVersion: 6.8.0 -> 6.11.0`)
	matches(t, w.Query("history", "gang", "train", "-n", "default"), `(?s)What changed under it:.*6.8.0 -> 6.11.0.*revision`)
	if w.settle(); len(w.Writes()) != writes {
		t.Errorf("the reboot caused writes: %v", w.Writes()[writes:])
	}
}

func (w *world) refusals(t *testing.T) {
	for _, test := range []struct{ args, want string }{
		{"tree --at 3d", "the earliest time kept for cluster test is 20"},
		{"history node/" + moved + " --at 3d", "the earliest time kept for cluster test is 20"},
		{"nodes --at 2999-01-01T00:00:00Z", "2999-01-01T00:00:00Z is in the future"},
		{"readiness --at soon", "give RFC 3339"},
		{"history node/none", `there is no history for "node/none"`},
		{"history domain/none", `there is no history for "domain/none"`},
		{"history gang/default/none", `there is no history for "gang/default/none"`},
		{"history binding/default/none", `there is no history for "resourcebinding/default/none"`},
		{"history node/" + moved + " --since 1h --at 2h", "since is later than at"},
		{"history " + moved, "is not a subject"},
	} {
		if got := w.Query(strings.Fields(test.args)...); got.ExitCode != 2 || !strings.Contains(got.Stderr, test.want) {
			t.Errorf("%s: got %+v, want %q", test.args, got, test.want)
		}
	}
	if got := harness.Run(t, "tree", "--at", "2h", "--from", "-"); got.ExitCode != 2 || !strings.Contains(got.Stderr, "a dump has no past") {
		t.Errorf("--at with --from: got %+v", got)
	}

	conn, err := rpc.Transport{}.Dial(w.Topology.Address)
	harness.Must(t, err)
	defer conn.Close()
	domain := &pb.GetHistoryRequest_Domain{Domain: "rack-1-1"}
	for _, req := range []*pb.GetHistoryRequest{
		{},
		{Subject: domain, PageToken: "?"},
		{Subject: domain, At: &timestamppb.Timestamp{Seconds: 1 << 60}},
		{Subject: &pb.GetHistoryRequest_Domain{Domain: "a\x00"}},
		{Subject: &pb.GetHistoryRequest_Gang{Gang: "train"}},
	} {
		if _, err := pb.NewHistoryServiceClient(conn).GetHistory(t.Context(), req); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%v gave %v", req, err)
		}
	}
	if _, err := pb.NewTopologyServiceClient(conn).GetTree(t.Context(), &pb.GetTreeRequest{At: &timestamppb.Timestamp{}}); status.Code(err) != codes.OutOfRange {
		t.Errorf("the year 1970 gave %v", err)
	}
}

func (w *world) manualSQL(t *testing.T) {
	manual, err := os.ReadFile("../../docs/history.md")
	harness.Must(t, err)
	conn, err := pgx.Connect(t.Context(), w.DatabaseURL)
	harness.Must(t, err)
	defer conn.Close(t.Context())

	var firstRows []string
	for _, block := range regexp.MustCompile("(?s)```sql(.*?)```").FindAllSubmatch(manual, -1) {
		rows, _ := conn.Query(t.Context(), string(block[1]))
		values, err := pgx.CollectOneRow(rows, func(row pgx.CollectableRow) ([]any, error) { return row.Values() })
		harness.Must(t, err)
		firstRows = append(firstRows, fmt.Sprintln(values...))
	}
	matches(t, harness.Result{Stdout: strings.Join(firstRows, "")}, `^test `+broken+` \d+\ndefault train-\d `+moved+` .*\nhypernode .* \d+\n$`)
}

func (w *world) exampleClient(t *testing.T) {
	client := filepath.Join(t.TempDir(), "client")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", client, "../../examples/client").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	out, err := exec.CommandContext(t.Context(), client, "-server", w.Topology.Address, "-f", w.manifest).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	matches(t, harness.Result{Stdout: string(out)}, `test/rack-1-2: 16 of 24 GPUs free`, `probe goes to test/b1-r2-n2`)
}

func (w *world) staleness(t *testing.T) {
	watched := time.Now()
	w.Watcher.Stop()
	harness.Eventually(t, func() error { return match(w.Query("tree"), "STALE") })
	unwatched := time.Now()
	w.Watcher.Restart()
	w.WaitReady()

	matches(t, w.Query("tree", "--at", stamp(unwatched)), "STALE: no watcher")
	matches(t, w.Query("fit", "-f", w.manifest, "--at", stamp(watched)), "fits on 1 of 4")
}

func (w *world) retention(t *testing.T) {
	w.settle()
	harness.Start(t, harness.Command{Args: []string{"topology", "--database-url", w.DatabaseURL, "--retention", "1s"}})
	harness.Eventually(t, func() error {
		refusal := w.Query("tree", "--at", stamp(w.night))
		earliest := regexp.MustCompile(`is (\S+); what came before is past the retention`).FindStringSubmatch(refusal.Stderr)
		if earliest == nil {
			return fmt.Errorf("got %+v", refusal)
		}
		return errors.Join(
			match(w.Query("status", "-o", "json"), `"earliestTime": "`+regexp.QuoteMeta(strings.TrimSuffix(earliest[1], "Z"))),
			match(w.Query("nodes", "--at", earliest[1]), moved+` +Ready +block-1/rack-1-2`),
			match(w.Query("history", "node/"+moved), "Nothing changed"))
	})
}
