package history_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/history"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// fixture is a cluster whose first revision holds its settings.
type fixture struct {
	testing.TB
	store   *store.Store
	deriver *view.Deriver
	times   map[uint64]*timestamppb.Timestamp
	url     string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return open(t)
}

func open(t testing.TB) *fixture {
	url := pgtest.URL(t)
	s, err := store.Open(t.Context(), url, noop.NewTracerProvider())
	f := &fixture{t, s, view.NewDeriver("c"), map[uint64]*timestamppb.Timestamp{}, url}
	f.must(err)
	t.Cleanup(s.Close)
	f.must(s.Migrate(t.Context()))
	_, err = s.Acquire(t.Context(), store.Watcher, &pb.Hello{Cluster: "c", ClusterUid: "uid"})
	f.must(err)
	f.put(&pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{Levels: []string{"rack"}}}})
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) commit(c store.Commit) {
	c.Cluster = "c"
	entries, err := f.store.Commit(f.Context(), c)
	f.must(err)
	f.deriver.Apply(c.Deltas...)
	f.times[entries[0].Revision] = timestamppb.New(entries[0].Time)
}

func (f *fixture) put(facts ...*pb.Fact) {
	var c store.Commit
	for _, each := range facts {
		c.Deltas = append(c.Deltas, fact.Put(each))
	}
	f.commit(c)
}

func (f *fixture) remove(object *pb.Fact) {
	f.commit(store.Commit{Deltas: []*pb.Delta{fact.Remove(fact.KeyOf(object))}})
}

// write records a write that answers the revisions from first to cause.
func (f *fixture) write(summary string, first, cause uint64, target *pb.Key, concerns ...*pb.Key) {
	f.commit(store.Commit{Writes: []*pb.Write{{
		Target: target, Summary: summary, Concerns: concerns, FirstRevision: first, CauseRevision: cause, LastRevision: cause,
	}}})
}

type resolver func(*store.Log) (*history.Subject, error)

func object(key *pb.Key) resolver {
	return func(*store.Log) (*history.Subject, error) { return history.Object(fact.FromProto(key)), nil }
}

func (f *fixture) domain(name string) resolver {
	return func(log *store.Log) (*history.Subject, error) {
		return history.Domain(f.Context(), log, f.deriver.Derive(view.DeriveInput{}), name)
	}
}

func (f *fixture) page(resolve resolver, q history.Query) (page history.Page, known bool, err error) {
	err = f.store.Browse(f.Context(), "c", func(log *store.Log) error {
		subject, err := resolve(log)
		f.must(err)
		known, err = subject.Known(f.Context(), log)
		f.must(err)
		page, err = history.Read(f.Context(), log, subject, q)
		return err
	})
	return page, known, err
}

// expect checks a history, a line to an entry, in pages of several sizes.
func (f *fixture) expect(resolve resolver, q history.Query, want ...string) {
	f.Helper()
	for _, q.Size = range []int{1, 2, 50} {
		var got []string
		for more := true; more; more = q.From > 0 {
			page, known, err := f.page(resolve, q)
			if f.must(err); !known || len(page.Entries) > q.Size {
				f.Fatalf("known: %t, with %d entries", known, len(page.Entries))
			}
			for _, entry := range page.Entries {
				got = append(got, line(entry))
			}
			q.From = page.Next
		}
		if diff := cmp.Diff(want, got); diff != "" {
			f.Fatalf("in pages of %d (-want +got):\n%s", q.Size, diff)
		}
	}
}

func line(entry *pb.HistoryEntry) string {
	words := []string{fmt.Sprint(entry.Revision)}
	for _, change := range entry.Changes {
		sign := map[pb.ChangeType]string{pb.ChangeType_CHANGE_TYPE_ADDED: "+", pb.ChangeType_CHANGE_TYPE_REMOVED: "-"}[change.Type]
		words = append(words, sign+fact.FromProto(change.Key).String())
		for _, field := range change.Fields {
			words = append(words, fmt.Sprintf("%s:%s>%s", field.Path, field.GetBefore(), field.GetAfter()))
		}
	}
	for _, cause := range entry.Causes {
		words = append(words, "("+fact.FromProto(cause.Key).String()+")")
	}
	for _, w := range entry.Writes {
		words = append(words, "="+w.Write.Summary)
	}
	return strings.Join(words, " ")
}

func node(name, rack string) *pb.Fact {
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name}, Labels: map[string]string{"rack": rack}, Body: &pb.Fact_Node{Node: &pb.Node{}}}
}

func pod(name, gang, node string) *pb.Fact {
	return &pb.Fact{
		Key:         &pb.Key{Kind: pb.Kind_KIND_POD, Namespace: "ml", Name: name},
		Annotations: map[string]string{"isoline.dev/gang": gang}, Body: &pb.Fact_Pod{Pod: &pb.Pod{NodeName: node}},
	}
}

var (
	nodeA = node("a", "").Key
	rack  = &pb.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: "rack"}
	rule  = &pb.Key{Kind: pb.Kind_KIND_NODE_READINESS_RULE, Name: "gpu"}
)

func TestWritesFollowTheChangesThatTheyAnswer(t *testing.T) {
	f := newFixture(t)
	f.put(node("a", "r1"), node("b", "r1"))
	f.put(node("a", "r2"))
	f.put(node("b", "r2")) // taken in together with the revision before
	f.write("attach-a", 3, 4, rack, nodeA)
	f.write("attach-b", 3, 4, rack, node("b", "").Key)
	f.put(&pb.Fact{Key: rule})
	f.write("taint", 7, 7, nodeA, rule)
	f.write("timer", 9, 8, nodeA)
	f.remove(node("a", ""))

	f.expect(object(nodeA), history.Query{},
		"10 -node/a", "8 =timer", "7 (nodereadinessrule/gpu) =taint", "3 node/a labels[rack]:r1>r2 =attach-a", "2 +node/a")
	f.expect(object(rule), history.Query{}, "7 +nodereadinessrule/gpu =taint")
	f.expect(object(rack), history.Query{}, "4 (node/a) (node/b) =attach-a =attach-b")

	// A write whose cause is before the window stands alone. One recorded after the window stays with its cause.
	f.expect(object(nodeA), history.Query{Since: f.times[4], At: f.times[7]}, "7 (nodereadinessrule/gpu) =taint", "5 =attach-a")
	f.expect(object(nodeA), history.Query{Since: f.times[3], At: f.times[3]}, "3 node/a labels[rack]:r1>r2 =attach-a")
	f.expect(object(nodeA), history.Query{At: f.times[2]}, "2 +node/a")
	if _, known, err := f.page(object(node("typo", "").Key), history.Query{Size: 1}); known || err != nil {
		t.Errorf("a node that never was: %t, %v", known, err)
	}
}

func TestAWriteThatWaitedKeepsItsCause(t *testing.T) {
	f := newFixture(t)
	f.put(node("a", "r1"))
	f.put(&pb.Fact{Key: rule}, node("b", "r1"))
	nodeB := node("b", "").Key
	f.commit(store.Commit{Writes: []*pb.Write{
		{Summary: "taint", Target: nodeA, Concerns: []*pb.Key{rule}, FirstRevision: 2, CauseRevision: 2, LastRevision: 3},
		{Summary: "attach", Target: rack, Concerns: []*pb.Key{nodeA, nodeB}, Cumulative: true, FirstRevision: 2, CauseRevision: 2, LastRevision: 3},
	}})
	f.expect(object(rule), history.Query{}, "3 +nodereadinessrule/gpu", "2 (node/a) =taint")
	f.expect(object(nodeB), history.Query{}, "3 +node/b =attach")
}

func TestHistoryBeginsWhereTheLogWasTrimmed(t *testing.T) {
	f := newFixture(t)
	f.put(node("a", "r1"), node("quiet", "r1"))
	f.put(node("a", "r2"))
	f.must(f.store.Trim(t.Context(), "c", 0))
	f.write("late", 3, 3, nodeA)
	f.put(node("a", "r3"))

	f.expect(object(nodeA), history.Query{Since: f.times[1]}, "5 node/a labels[rack]:r2>r3", "4 =late")
	f.expect(object(node("quiet", "").Key), history.Query{})
	_, _, err := f.page(object(nodeA), history.Query{At: f.times[2], Size: 1})
	if !errors.Is(err, store.ErrOutOfReach) || !strings.Contains(err.Error(), f.times[3].AsTime().Format(time.RFC3339Nano)) {
		t.Errorf("a time before the start gave %v", err)
	}
}

func TestADomainHasEachNodeWhileItWasAMember(t *testing.T) {
	f := newFixture(t)
	f.put(node("a", "r1"), node("b", "r11"))
	f.put(node("b", "r1"))
	f.put(node("a", "r2"))
	f.put(node("a", "r3"))
	want := []string{"4 node/a labels[rack]:r1>r2", "3 node/b labels[rack]:r11>r1", "2 +node/a"}
	f.expect(f.domain("r1"), history.Query{}, want...)
	for d := range f.deriver.Derive(view.DeriveInput{}).Tree().All() {
		if d.Value == "r1" {
			f.expect(f.domain(d.Name), history.Query{}, want...)
		}
	}
	// This one is gone.
	f.expect(f.domain("r2"), history.Query{}, "5 node/a labels[rack]:r2>r3", "4 node/a labels[rack]:r1>r2")

	manual := &pb.Fact{Key: rack, Body: &pb.Fact_HyperNode{HyperNode: &pb.HyperNode{Spec: &pb.HyperNodeSpec{
		Tier: 1, Members: []*pb.Member{{Type: pb.MemberType_MEMBER_TYPE_NODE, Selector: &pb.Member_Name{Name: "a"}}},
	}}}}
	f.put(manual)
	f.put(node("a", "r4"))
	f.remove(manual)
	f.put(node("a", "r5"))
	f.expect(f.domain("rack"), history.Query{}, "8 -hypernode/rack", "7 node/a labels[rack]:r3>r4", "6 +hypernode/rack")
}

func TestARackHasNothingOfItsNamesake(t *testing.T) {
	f := newFixture(t)
	inBlock := func(name, block string) *pb.Fact {
		n := node(name, "r1")
		n.Labels["block"] = block
		return n
	}
	published := func(name, member string) *pb.Fact {
		return &pb.Fact{
			Key:    &pb.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: "hypernode-x-tier1-" + name},
			Labels: map[string]string{"volcano.sh/network-topology-source": "label", "rack": "r1"},
			Body: &pb.Fact_HyperNode{HyperNode: &pb.HyperNode{Spec: &pb.HyperNodeSpec{
				Tier: 1, TierName: "rack", Members: []*pb.Member{{Type: pb.MemberType_MEMBER_TYPE_NODE, Selector: &pb.Member_Name{Name: member}}},
			}}},
		}
	}
	f.put(&pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{Levels: []string{"block", "rack"}}}})
	f.put(inBlock("a", "b1"), inBlock("b", "b2"), node("unknown", "r1"))
	f.put(published("one", "a"), published("two", "b"))

	for _, name := range []string{"b1/r1", "hypernode-x-tier1-one"} {
		f.expect(f.domain(name), history.Query{}, "4 +hypernode/hypernode-x-tier1-one", "3 +node/a")
	}
	f.expect(f.domain("r1"), history.Query{}, "4 +hypernode/hypernode-x-tier1-one +hypernode/hypernode-x-tier1-two", "3 +node/a +node/b +node/unknown")

	// A rack that has gone is still found by its path.
	f.put(inBlock("b", "b1"))
	f.remove(published("two", "b"))
	f.expect(f.domain("b2/r1"), history.Query{},
		"6 -hypernode/hypernode-x-tier1-two", "5 node/b labels[block]:b2>b1", "4 +hypernode/hypernode-x-tier1-two", "3 +node/b")
	// The other is now the only r1, so the node with no block is in it.
	f.expect(f.domain("b1/r1"), history.Query{}, "5 node/b labels[block]:b2>b1", "4 +hypernode/hypernode-x-tier1-one", "3 +node/a +node/unknown")
}

func TestAGangHasTheNodesUnderItsPods(t *testing.T) {
	f := newFixture(t)
	f.put(node("a", "r1"), pod("p", "train", ""), pod("q", "train-2", "a"))
	_, hold := gangs.Of(pod("p", "train", ""))
	f.put(&pb.Fact{Key: hold.Proto()})
	f.write("pin", 3, 3, pod("p", "", "").Key)
	f.put(pod("p", "train", "a"))
	f.put(node("a", "r2"))
	f.remove(pod("p", "", ""))
	f.put(node("a", "r3"))

	f.expect(func(log *store.Log) (*history.Subject, error) { return history.Gang(t.Context(), log, "ml/train") }, history.Query{},
		"7 -pod/ml/p", "6 node/a labels[rack]:r1>r2", "5 pod/ml/p nodeName:>a", "3 +"+hold.String()+" =pin", "2 +pod/ml/p")
}

func TestAKindTellsGangsOfOneNameApart(t *testing.T) {
	f := newFixture(t)
	owned := func(name, kind, owner string) *pb.Fact {
		p := pod(name, "", "")
		p.Annotations, p.Owners = nil, []*pb.Owner{{Kind: kind, Name: owner, Uid: name, Controller: new(true)}}
		return p
	}
	ofJob, ofJobSet := owned("of-job", "Job", "train"), owned("of-jobset", "Job", "train-workers-0")
	ofJobSet.Labels = map[string]string{"jobset.sigs.k8s.io/jobset-name": "train"}
	f.put(ofJob, ofJobSet, owned("of-statefulset", "StatefulSet", "train"), pod("named", "train", ""))
	_, hold := gangs.Of(ofJob)
	planned := gangs.PlannedHoldKey(workload.Identity{Namespace: "ml", Kind: "JobSet", Name: "train"})
	f.put(&pb.Fact{Key: hold.Proto()})
	f.put(&pb.Fact{Key: planned.Proto()})

	for gang, want := range map[string][]string{
		"Job/ml/train":         {"3 +" + hold.String(), "2 +pod/ml/of-job"},
		"JobSet/ml/train":      {"4 +" + planned.String(), "2 +pod/ml/of-jobset"},
		"Statefulset/ml/train": {"2 +pod/ml/of-statefulset"},
		"Gang/ml/train":        {"2 +pod/ml/named"},
		"ml/train":             {"4 +" + planned.String(), "3 +" + hold.String(), "2 +pod/ml/named +pod/ml/of-job +pod/ml/of-jobset +pod/ml/of-statefulset"},
	} {
		f.expect(func(log *store.Log) (*history.Subject, error) { return history.Gang(t.Context(), log, gang) }, history.Query{}, want...)
	}
}

func TestAGangsSummaryHasItsRunsAndWhatChangedUnderThem(t *testing.T) {
	f := newFixture(t)
	f.put(pod("p", "train", "a"), pod("q", "train", "b"))
	f.put(node("a", "r1"), node("b", "r1"), node("c", "r1"))
	f.put(node("a", "r2"), node("c", "r2"))
	f.remove(pod("p", "", ""))
	f.put(node("a", "r3"))
	f.remove(pod("q", "", ""))
	f.put(pod("r", "train", "c"))
	f.put(node("c", "r4"))

	builder := model.NewBuilder("test")
	builder.Apply(fact.Put(pod("r", "train", "c")))
	state, _ := builder.Publish(model.Position{})
	var got []string
	err := f.store.Browse(t.Context(), "c", func(log *store.Log) error {
		subject, err := history.Gang(t.Context(), log, "ml/train")
		if err != nil {
			return err
		}
		summary, err := history.Summarize(t.Context(), log, subject, history.Query{}, state)
		for _, run := range summary.GetRuns() {
			got = append(got, fmt.Sprint(run.Nodes, " ended=", run.EndTime != nil && run.EndTime.AsTime().After(run.StartTime.AsTime())))
		}
		for _, c := range summary.GetNodeChanges() {
			got = append(got, c.Change.Key.Name+" to "+c.Change.Fields[0].GetAfter())
		}
		return err
	})
	if want := "[[c] ended=false [a b] ended=true c to r4 a to r2]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v; want %s", got, err, want)
	}
}

func TestABindingComesWithItsAllotment(t *testing.T) {
	f := newFixture(t)
	binding := &pb.Key{Kind: pb.Kind_KIND_RESOURCE_BINDING, Namespace: "ml", Name: "web"}
	f.put(&pb.Fact{Key: binding})
	f.put(&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_ALLOTMENT, Namespace: "ml", Name: "web"}})
	f.write("schedule", 2, 2, binding)
	f.expect(object(binding), history.Query{}, "3 +allotment/ml/web", "2 +resourcebinding/ml/web =schedule")
}

func TestLargeRevisionsAreAbridged(t *testing.T) {
	f := newFixture(t)
	const nodes = 120
	for _, long := range []string{"", strings.Repeat("é", 600)} {
		var facts []*pb.Fact
		for i := range nodes {
			n := node(fmt.Sprint("n", i), "r1")
			for j := range 60 {
				n.Labels[fmt.Sprint("l", j)] = "x" + long
			}
			facts = append(facts, n)
		}
		f.put(facts...)
	}
	page, _, err := f.page(f.domain("r1"), history.Query{Size: 50})
	if f.must(err); len(page.Entries) != 2 {
		t.Fatalf("%d entries", len(page.Entries))
	}
	for _, entry := range page.Entries {
		wire, err := proto.Marshal(entry)
		if n := len(entry.Changes); err != nil || len(wire) > 300<<10 || n == 0 || n+int(entry.OmittedChanges) != nodes {
			t.Errorf("revision %d: %d changes and %d more in %d bytes, %v", entry.Revision, n, entry.OmittedChanges, len(wire), err)
		}
	}
}

func TestAHistoryEndsInPostgresWhenItsCallerLeaves(t *testing.T) {
	f := newFixture(t)
	a := node("a", "1")
	f.put(a)

	obstacle := pgtest.LockTable(t, f.url, "changes")
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	ended := make(chan error, 1)
	go func() {
		ended <- f.store.Browse(ctx, "c", func(log *store.Log) error {
			_, err := history.Read(ctx, log, history.Object(fact.KeyOf(a)), history.Query{})
			return err
		})
	}()
	obstacle.AwaitWaiters(1)
	leave()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Fatalf("the history ended with %v", err)
	}
	obstacle.AwaitWaiters(0)
}
