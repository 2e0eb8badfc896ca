package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// quietTime is how long there must be no write for the writes to have stopped.
const quietTime = 700 * time.Millisecond

// check makes every check. The churn must have stopped.
func (r *rig) check() {
	r.t.Helper()
	for _, p := range r.processes() {
		p.WaitReady()
	}
	harness.Eventually(r.t, func() error {
		r.t.Helper()
		return r.atRest(r.audit())
	})
	for _, write := range r.writes() {
		if write.Verb == "delete" && write.Resource != sandbox.HyperNodes.Resource && write.Resource != podGroups.Resource {
			r.t.Fatalf("the writer tried to %s", write)
		}
	}
}

// audit ends the test if any change since the last audit did harm. It returns the cluster as it now is.
func (r *rig) audit() world {
	r.t.Helper()
	now := r.sandbox.Revision()
	objects, changes, err := r.sandbox.History(r.t.Context(), r.audited, now)
	harness.Must(r.t, err)
	w := world{}
	for i, c := range slices.Concat(objects, changes) {
		before, after, err := w.apply(c)
		harness.Must(r.t, err)
		if i < len(objects) {
			continue
		}
		if err := w.harm(before, after, r.seen); err != nil {
			r.t.Fatalf("at revision %d, %s: %v", c.Revision, c.Key, err)
		}
	}
	r.audited = now
	return w
}

// atRest returns nil if w is the right result, Isoline knows it, and nothing more is written.
func (r *rig) atRest(w world) error {
	if err := errors.Join(w.unsettled(), r.idle()); err != nil {
		return err
	}
	quiet, writes, objects := time.After(quietTime), len(r.writes()), r.dump()
	if err := r.stores(objects); err != nil {
		return err
	}
	scratch := harness.Command{Args: append([]string{"diff", "--from", clusterName + "=-"}, settings...), Stdin: string(objects)}
	if err := scratch.Run(r.t).Err(); err != nil {
		return fmt.Errorf("from scratch there is more to write: %w", err)
	}
	<-quiet
	if more := r.writes()[writes:]; len(more) > 0 {
		return fmt.Errorf("the writes go on: %v", more)
	}
	if !bytes.Equal(objects, r.dumpAt(r.sandbox.Revision())) {
		return errors.New("the cluster is still changing")
	}
	return r.idle()
}

func (r *rig) writes() []sandbox.Request {
	writes, err := r.sandbox.Writes(harness.WriterUser)
	harness.Must(r.t, err)
	return writes
}

// idle returns nil if both replicas are fresh, at the same revision, and have nothing to write.
func (r *rig) idle() error {
	ctx, cancel := context.WithTimeout(r.t.Context(), harness.Patience)
	defer cancel()
	revisions := sets.New[uint64]()
	for _, replica := range r.replicas {
		reply, err := replica.client.GetStatus(ctx, &pb.GetStatusRequest{Cluster: clusterName})
		if err != nil {
			return fmt.Errorf("%s: %w", replica, err)
		}
		s := reply.Clusters[0]
		if s.Kinds = nil; s.Basis.Stale || s.Writer == nil || s.PendingWrites+s.FailingWriteCount > 0 {
			return fmt.Errorf("%s is not idle: %v", replica, s)
		}
		revisions.Insert(s.Basis.Revision)
	}
	if revisions.Len() > 1 {
		return fmt.Errorf("the replicas are at the revisions %v", sets.List(revisions))
	}
	return nil
}

// dump returns the objects of the last audit, as kubectl would print them.
func (r *rig) dump() []byte { return r.dumpAt(r.audited) }

func (r *rig) dumpAt(revision int64) []byte {
	objects, _, err := r.sandbox.History(r.t.Context(), revision, revision)
	harness.Must(r.t, err)
	var out bytes.Buffer
	for _, c := range objects {
		if _, matters := kindOf(c); matters {
			object, err := c.Object()
			harness.Must(r.t, err)
			harness.Must(r.t, json.NewEncoder(&out).Encode(object))
		}
	}
	return out.Bytes()
}

// stores returns nil if the database has exactly the facts of these objects.
func (r *rig) stores(objects []byte) error {
	var cluster dump.Cluster
	harness.Must(r.t, cluster.Read("etcd", bytes.NewReader(objects)))
	want := map[fact.Key]*pb.Fact{}
	for _, f := range cluster.Facts() {
		want[fact.KeyOf(f)] = f
	}
	var wrong []string
	for _, wire := range query[[]byte](r, `SELECT fact FROM facts WHERE kind NOT IN ('settings', 'namespace')`) {
		stored := &pb.Fact{}
		harness.Must(r.t, proto.Unmarshal(wire, stored))
		key := fact.KeyOf(stored)
		if fact.Watched(key.Kind) && !fact.Same(stored, want[key]) {
			wrong = append(wrong, fact.Describe(key, stored, want[key]).String())
		}
		delete(want, key)
	}
	for key := range want {
		wrong = append(wrong, key.String()+" is missing")
	}
	if len(wrong) > 0 {
		return fmt.Errorf("the database differs from the cluster:\n%s", strings.Join(wrong, "\n"))
	}
	return nil
}

func query[T any](r *rig, sql string) []T {
	conn, err := pgx.Connect(r.t.Context(), r.postgres.URL())
	harness.Must(r.t, err)
	defer func() { _ = conn.Close(r.t.Context()) }()
	rows, _ := conn.Query(r.t.Context(), sql)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	harness.Must(r.t, err)
	return values
}

// checkExercised fails unless every result has been seen at work.
func (r *rig) checkExercised() {
	r.t.Helper()
	r.t.Logf("judged: %v", r.seen)
	for _, deed := range deeds {
		if r.seen[deed] == 0 {
			r.t.Errorf("the churn never led to this: %s", deed)
		}
	}
}
