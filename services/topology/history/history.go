// Package history reads the log by subject: what changed about an object, a domain
// or a gang, and what Isoline wrote because of it.
package history

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
)

// These keep a page within what a gRPC client takes by default.
const (
	maxPageBytes = 2 << 20
	// maxListBytes and maxItems bound an entry's changes, and again its writes.
	maxListBytes = 256 << 10
	maxItems     = 100
	maxCauses    = 5
	maxFields    = 50
	maxTextBytes = 1 << 10
)

// Query says which part of a subject's history is wanted.
type Query struct {
	// Since and At may each be nil.
	Since, At *timestamppb.Timestamp
	// From is the newest revision wanted, or zero for the newest there is.
	From uint64
	Size int
}

// Page is a part of a history.
type Page struct {
	Entries []*pb.HistoryEntry // newest first
	// Next is the From of the page after this one, or zero if there is none.
	Next uint64
}

// Read returns one page of a subject's history.
func Read(ctx context.Context, log *store.Log, subject *Subject, q Query) (page Page, err error) {
	search := store.Search{Subject: subject.spans(), From: q.From, Limit: q.Size + 1, Items: maxItems}
	if q.From == 0 {
		search.From = math.MaxInt64
	}
	if search.Within, err = within(ctx, log, q); err != nil {
		return Page{}, err
	}
	// At bounds the entries. Each keeps the writes that it called for, which are always recorded later.
	search.From, search.Within.Last = min(search.From, search.Within.Last), log.Range().Last
	mentions, err := log.Mentions(ctx, search)
	if err != nil {
		return Page{}, fmt.Errorf("search the log of cluster %s: %w", log.Cluster, err)
	}
	bytes := 0
	for _, m := range mentions {
		if len(page.Entries) == q.Size || bytes > maxPageBytes {
			page.Next = m.Revision
			break
		}
		entry, err := readEntry(ctx, log, m)
		if err != nil {
			return Page{}, fmt.Errorf("read revision %d of cluster %s: %w", m.Revision, log.Cluster, err)
		}
		page.Entries, bytes = append(page.Entries, entry), bytes+proto.Size(entry)
	}
	return page, nil
}

// within turns times into revisions. A Since before the log's start means its start.
func within(ctx context.Context, log *store.Log, q Query) (store.Range, error) {
	r := log.Range()
	if q.At != nil {
		last, err := log.At(ctx, q.At.AsTime())
		if err != nil {
			return r, err
		}
		r.Last = last.Revision
	}
	if q.Since != nil {
		before, err := log.At(ctx, q.Since.AsTime().Add(-time.Nanosecond))
		if _, early := errors.AsType[*store.TooEarlyError](err); err != nil && !early {
			return r, err
		}
		r.First = max(r.First, before.Revision+1)
	}
	return r, nil
}

func readEntry(ctx context.Context, log *store.Log, m store.Mention) (*pb.HistoryEntry, error) {
	entry := &pb.HistoryEntry{Revision: m.Revision, Time: timestamppb.New(m.Time), TraceId: telemetry.TraceID(m.Traceparent)}
	into := func(list *[]*pb.Change) store.ChangeVisitor {
		return func(key fact.Key, before, after *pb.Fact) {
			*list = append(*list, abridge(fact.Describe(key, before, after)))
		}
	}
	var err error
	if m.Changes > 0 {
		err = log.Changes(ctx, m, into(&entry.Changes))
	}
	if err == nil && m.Writes > 0 {
		entry.Writes, err = log.Writes(ctx, m)
	}
	if causes, targets := causesOf(entry); err == nil && m.Changes == 0 && len(targets) > 0 {
		err = log.Causes(ctx, causes, targets, maxCauses, into(&entry.Causes))
	}
	entry.Changes, entry.Causes, entry.Writes = fitting(entry.Changes), fitting(entry.Causes), fitting(entry.Writes)
	entry.OmittedChanges, entry.OmittedWrites = uint32(m.Changes-len(entry.Changes)), uint32(m.Writes-len(entry.Writes))
	return entry, err
}

// causesOf returns the targets of the writes that an entry's revision called for,
// and the revisions that were taken in together with it.
func causesOf(entry *pb.HistoryEntry) (r store.Range, targets []fact.Key) {
	r = store.Range{First: entry.Revision, Last: entry.Revision}
	for _, recorded := range entry.Writes {
		if w := recorded.Write; w.CauseRevision == entry.Revision && w.FirstRevision <= w.CauseRevision {
			r.First, targets = min(r.First, w.FirstRevision), append(targets, fact.FromProto(w.Target))
		}
	}
	return r, targets
}

// fitting returns as many of the first items as a list has space for, and at least one.
func fitting[M proto.Message](items []M) []M {
	bytes := 0
	for i, item := range items {
		if bytes += proto.Size(item); bytes > maxListBytes && i > 0 {
			return items[:i]
		}
	}
	return items
}

// abridge shortens a change such as that to a status which lists every node.
func abridge(change *pb.Change) *pb.Change {
	if more := len(change.Fields) - maxFields; more > 0 {
		change.Fields = append(change.Fields[:maxFields:maxFields], &pb.FieldChange{Path: "...", After: new(fmt.Sprintf("%d more fields", more))})
	}
	for _, field := range change.Fields {
		for _, text := range []*string{field.Before, field.After} {
			if text != nil && len(*text) > maxTextBytes {
				*text = fact.Text((*text)[:maxTextBytes]) + "..."
			}
		}
	}
	return change
}
