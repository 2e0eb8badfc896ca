package store_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/await"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
)

// A large commit takes several statements.
func TestALargeCommitIsOneRevisionOrNone(t *testing.T) {
	f := newFixture(t)
	f.acquire("c", "w", nil)
	var deltas []*pb.Delta
	var want []string
	for i := range 1001 {
		name, value := fmt.Sprintf("n%04d", i), fmt.Sprint(i/3)
		deltas, want = append(deltas, rack(name, value)), append(want, name+"="+value)
	}

	unindexable := "z" // it sorts last, and Postgres cannot compress it
	for i := range 200 {
		unindexable += fmt.Sprintf("%x", sha256.Sum256([]byte{byte(i)}))
	}
	if _, err := f.Commit(t.Context(), store.Commit{Cluster: "c", Deltas: append(deltas, rack(unindexable, "0"))}); err == nil {
		t.Fatal("Postgres took a key that is too long for its index")
	}
	if left := f.strings(`SELECT name FROM facts UNION ALL SELECT name FROM changes`); len(left) > 0 {
		t.Fatalf("the failed commit left %d rows", len(left))
	}

	entry := f.commit(store.Commit{Deltas: deltas})
	for what, got := range map[string][]string{
		"the entry": describe(entry.Deltas),
		"the view":  f.strings(`SELECT name || '=' || (labels ->> 'rack') FROM nodes WHERE revision = 1 ORDER BY name`),
	} {
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", what, diff)
		}
	}
	if again := f.commit(store.Commit{Deltas: deltas}); entry.Revision != 1 || again.Appended() {
		t.Errorf("the commit made revision %d, and its repeat revision %d", entry.Revision, again.Revision)
	}
}

func TestManyLoadsLeaveConnectionsForOtherWork(t *testing.T) {
	f := newFixture(t)
	f.acquire("c", "w", nil)
	f.commit(store.Commit{Deltas: []*pb.Delta{rack("a", "1")}})

	const loads, atOnce = 40, 8 // the pool has 16 connections
	var group sync.WaitGroup
	defer group.Wait()
	held, release := context.WithCancel(t.Context())
	defer release()
	reading := make(chan fact.Key, loads)
	for range loads {
		group.Go(func() {
			_, err := f.Load(t.Context(), "c", func(stored *pb.Fact) {
				reading <- fact.KeyOf(stored)
				<-held.Done()
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	for range atOnce {
		await.Receive(t, "a load", reading)
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := f.Commit(ctx, store.Commit{Cluster: "c", Deltas: []*pb.Delta{rack("a", "2")}})
	must(t, err)
	if len(reading) > 0 {
		t.Errorf("%d loads ran at once", atOnce+len(reading))
	}
	release()
	group.Wait()
	if len(reading) != loads-atOnce {
		t.Errorf("%d of the %d waiting loads ran", len(reading), loads-atOnce)
	}
}
