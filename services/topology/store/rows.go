package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Rows are sent column by column, as arrays.

type keyColumns struct{ kinds, namespaces, names []string }

func (c *keyColumns) add(key fact.Key) {
	c.kinds = append(c.kinds, fact.KindName(key.Kind))
	c.namespaces = append(c.namespaces, key.Namespace)
	c.names = append(c.names, key.Name)
}

type putColumns struct {
	keyColumns
	digests                  []int64
	uids                     []string
	labels, summaries, facts byteArray
}

// chunkRows is how many facts one statement stores.
const chunkRows = 200

// putChunk returns the rows for one statement. It encodes them on first use.
type putChunk func() (putColumns, error)

// putChunks returns the facts that some deltas put. They go in key order, which keeps neighbours on the same index pages.
func putChunks(deltas map[fact.Key]*pb.Delta) (chunks []putChunk) {
	facts := make([]*pb.Fact, 0, len(deltas))
	for _, d := range deltas {
		if f := d.GetPut(); f != nil {
			facts = append(facts, f)
		}
	}
	slices.SortFunc(facts, func(a, b *pb.Fact) int { return fact.KeyOf(a).Compare(fact.KeyOf(b)) })
	for chunk := range slices.Chunk(facts, chunkRows) {
		chunks = append(chunks, sync.OnceValues(func() (putColumns, error) { return encodeFacts(chunk) }))
	}
	return chunks
}

func encodeFacts(facts []*pb.Fact) (c putColumns, err error) {
	n := len(facts)
	c.digests, c.uids = make([]int64, n), make([]string, n)
	c.labels, c.summaries, c.facts = make(byteArray, n), make(byteArray, n), make(byteArray, n)
	for i, f := range facts {
		c.add(fact.KeyOf(f))
		wire, digest, err := fact.Encode(f)
		if err != nil {
			return c, err
		}
		c.facts[i], c.digests[i], c.summaries[i] = wire, int64(digest), summary(f)
		c.uids[i] = strings.ReplaceAll(f.Uid, "\x00", "")
		switch {
		case len(f.Labels) == 0:
			c.labels[i] = []byte("{}")
		case i > 0 && maps.Equal(f.Labels, facts[i-1].Labels): // as among the pods of one owner
			c.labels[i] = c.labels[i-1]
		default:
			c.labels[i] = jsonb(f.Labels)
		}
	}
	return c, nil
}

type writeRows struct {
	keyColumns
	causes []uint64
	writes [][]byte
}

func writeColumns(writes []*pb.Write) (c writeRows, err error) {
	for _, w := range writes {
		wire, err := proto.Marshal(w)
		if err != nil {
			return c, fmt.Errorf("encode a write to %s: %w", fact.FromProto(w.Target), err)
		}
		c.add(fact.FromProto(w.Target))
		c.causes = append(c.causes, w.CauseRevision)
		c.writes = append(c.writes, wire)
	}
	return c, nil
}

type (
	nodeSummary struct {
		Ready         bool             `json:"ready"`
		Unschedulable bool             `json:"unschedulable"`
		Allocatable   map[string]int64 `json:"allocatable,omitempty"`
	}
	podSummary struct {
		Node     string           `json:"node,omitempty"`
		Phase    string           `json:"phase"`
		Requests map[string]int64 `json:"requests,omitempty"`
	}
	volumeSummary struct {
		StorageClass   string `json:"storage_class,omitempty"`
		CapacityBytes  int64  `json:"capacity_bytes"`
		Phase          string `json:"phase"`
		ClaimNamespace string `json:"claim_namespace,omitempty"`
		ClaimName      string `json:"claim_name,omitempty"`
	}
)

var podPhases = map[pb.PodPhase]string{
	pb.PodPhase_POD_PHASE_UNSPECIFIED: "Unknown",
	pb.PodPhase_POD_PHASE_PENDING:     "Pending",
	pb.PodPhase_POD_PHASE_RUNNING:     "Running",
	pb.PodPhase_POD_PHASE_SUCCEEDED:   "Succeeded",
	pb.PodPhase_POD_PHASE_FAILED:      "Failed",
}

// summary returns what the SQL views show of a fact, or nil.
func summary(f *pb.Fact) []byte {
	switch body := f.Body.(type) {
	case *pb.Fact_Node:
		return jsonb(nodeSummary{fact.Ready(body.Node), body.Node.GetUnschedulable(), body.Node.GetAllocatable()})
	case *pb.Fact_Pod:
		return jsonb(podSummary{body.Pod.GetNodeName(), podPhases[body.Pod.GetPhase()], body.Pod.GetSpec().GetRequests()})
	case *pb.Fact_PersistentVolume:
		v := body.PersistentVolume
		return jsonb(volumeSummary{v.GetStorageClass(), v.GetCapacityBytes(), v.GetPhase(), v.GetClaim().GetNamespace(), v.GetClaim().GetName()})
	case *pb.Fact_ResourceSlice:
		return jsonb(summarizeSlice(body.ResourceSlice))
	case *pb.Fact_ResourceClaim:
		return jsonb(summarizeClaim(body.ResourceClaim))
	case *pb.Fact_DeviceTaintRule:
		if rule := body.DeviceTaintRule; model.SelectsByName(rule) && model.Repels(rule.Taint) {
			return jsonb(taintRuleSummary{rule.Selector.Driver, rule.Selector.Pool, rule.Selector.Device})
		}
	case *pb.Fact_Settings:
		return jsonb(settingsSummary{body.Settings.GetAccelerators()})
	}
	return nil
}

// jsonb encodes a value without NUL characters, which Postgres refuses and
// Kubernetes admits in some fields. One such object must not stop ingest.
func jsonb[T map[string]string | nodeSummary | podSummary | volumeSummary | sliceSummary | claimSummary | taintRuleSummary | settingsSummary](value T) []byte {
	data, _ := json.Marshal(value) // these types always encode
	if bytes.Contains(data, []byte(`\u0000`)) {
		// Escaped backslashes are matched too, so that what follows one is left alone.
		data = []byte(strings.NewReplacer(`\\`, `\\`, `\u0000`, `\ufffd`).Replace(string(data)))
	}
	return data
}

var kindsByName = func() map[string]pb.Kind {
	kinds := map[string]pb.Kind{}
	for _, kind := range fact.Kinds() {
		kinds[fact.KindName(kind)] = kind
	}
	return kinds
}()

// forEachKey reads rows of kind, namespace and name.
func forEachKey(rows pgx.Rows, visit func(fact.Key)) error {
	var kind, namespace, name string
	_, err := pgx.ForEachRow(rows, []any{&kind, &namespace, &name}, func() error {
		visit(fact.Key{Kind: kindsByName[kind], Namespace: namespace, Name: name})
		return nil
	})
	return err
}

// decodeFact returns nil for SQL's null.
func decodeFact(wire []byte) (*pb.Fact, error) {
	if wire == nil {
		return nil, nil
	}
	f := &pb.Fact{}
	if err := proto.Unmarshal(wire, f); err != nil {
		return nil, fmt.Errorf("decode a stored fact: %w", err)
	}
	return f, nil
}
