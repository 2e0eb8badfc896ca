package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// answer is one reply to a command that lists objects.
type answer struct {
	reply  proto.Message
	render func(*page)
	// no makes the exit status 1.
	no bool
	// notFound is set if the reply lacks an object that was asked for by name. A watch that has begun goes on.
	notFound error
}

// fetch is the body of such a command. --watch calls it again and again.
type fetch func(ctx context.Context, conn *grpc.ClientConn, args []string) (answer, error)

// list gives cmd -w, -o name and --no-headers. It must be called before the other flags are bound.
func (c *client) list(cmd *cobra.Command, ask fetch) call {
	c.named = true
	cmd.Flags().BoolVarP(&c.watch, "watch", "w", false, "after the list, print each row that changes")
	return func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		again := func() (a answer, err error) {
			err = c.withTimeout(ctx, func(ctx context.Context) (err error) {
				a, err = ask(ctx, conn, args)
				return err
			})
			return a, err
		}
		c.stream = c.watch
		a, err := again()
		if err == nil {
			err = a.notFound
		}
		if err == nil {
			err = c.print(cmd, a.reply, a.render)
		}
		switch {
		case err != nil:
			return err
		case c.watch:
			return c.follow(cmd, a, again)
		case a.no:
			return errNo
		}
		return nil
	}
}

const (
	watchInterval = time.Second
	// watchPatience is how many times as long as a slow answer took that a watch waits before it asks again.
	watchPatience = 4
)

// follow prints what changes after a first answer, until it is interrupted. It asks again, rather than
// follow the log, because freshness and the queue's reasons change without a revision.
func (c *client) follow(cmd *cobra.Command, first answer, again func() (answer, error)) error {
	// Rows are compared as they would read at one fixed time, so that a growing age is no change.
	began := time.Now()
	still := func(a answer) *page {
		p := c.newPage(began)
		a.render(p)
		return p
	}
	for before, wait := still(first), watchInterval; ; {
		select {
		case <-cmd.Context().Done():
			return nil
		case <-time.After(wait):
		}
		asked := time.Now()
		a, err := again()
		if cmd.Context().Err() != nil {
			return nil //nolint:nilerr // being interrupted is how a watch ends
		} else if err != nil {
			return err
		}
		wait = max(watchInterval, watchPatience*time.Since(asked))
		after := still(a)
		if err := c.printChanges(cmd, a, before, after); err != nil {
			return err
		}
		before = after
	}
}

func (c *client) printChanges(cmd *cobra.Command, a answer, before, after *page) error {
	for _, notice := range after.notices {
		if !slices.Contains(before.notices, notice) {
			warn(cmd, notice)
		}
	}
	old, current := before.byObject(), after.byObject()
	if maps.Equal(old, current) {
		return nil
	}
	if c.format != formatTable && c.format != formatName {
		return c.writeMessage(cmd.OutOrStdout(), a.reply)
	}

	p := c.newPage(time.Now())
	a.render(p)
	changed := slices.DeleteFunc(c.lay(p), func(l line) bool { return old[l.object] == current[l.object] })
	for _, l := range before.names() {
		if _, listed := current[l.object]; listed {
			continue
		}
		if c.format == formatTable {
			l.text += " is no longer listed"
		}
		changed = append(changed, l)
	}
	for i, l := range changed {
		if c.forPeople() && len(p.clusters) > 1 { // the headings are not printed again
			changed[i].text = l.object.cluster + ": " + l.text
		}
	}
	return writeLines(cmd.OutOrStdout(), changed)
}

// byObject returns all that the page says of each object.
func (p *page) byObject() map[object]string {
	texts := map[object]string{}
	for _, l := range p.lines {
		if l.object.name != "" {
			texts[l.object] += strings.Join(l.cells, "\t") + "\n"
		}
	}
	return texts
}

// namespaceFlags is -n and -A for a list, which covers all namespaces by default.
type namespaceFlags struct {
	name string
	all  bool
}

func (n *namespaceFlags) bind(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&n.name, "namespace", "n", "", "only this `NAMESPACE` (default: all)")
	cmd.Flags().BoolVarP(&n.all, "all-namespaces", "A", false, "all namespaces, even if -n is given")
}

// chosen returns "" for all namespaces.
func (n *namespaceFlags) chosen() string {
	if n.all {
		return ""
	}
	return n.name
}

// ignoreNamespace accepts -n and -A for a list of objects that have no namespace, as kubectl does.
func ignoreNamespace(cmd *cobra.Command) {
	new(namespaceFlags).bind(cmd)
	cmd.Flag("namespace").Hidden, cmd.Flag("all-namespaces").Hidden = true, true
}

func bindSelector(cmd *cobra.Command, what string) *string {
	return cmd.Flags().StringP("selector", "l", "", fmt.Sprintf("only %s this label `SELECTOR`, as in kubectl", what))
}

type pagedReply interface {
	proto.Message
	GetNextPageToken() string
}

// allPages merges the pages of a reply, until the last or until enough, which may be nil, returns true.
// The result has the token of the first page that was not read.
func allPages[R pagedReply](page func(token string) (R, error), enough func(R) bool) (R, error) {
	all, err := page("")
	for err == nil && all.GetNextPageToken() != "" && (enough == nil || !enough(all)) {
		var next R
		if next, err = page(all.GetNextPageToken()); err == nil {
			all.ProtoReflect().Clear(all.ProtoReflect().Descriptor().Fields().ByName("next_page_token"))
			proto.Merge(all, next)
		}
	}
	return all, err
}

// distinctBases keeps the first basis of each cluster, of those that several pages gave.
func distinctBases(bases []*pb.Basis) []*pb.Basis {
	slices.SortStableFunc(bases, func(a, b *pb.Basis) int { return strings.Compare(a.Cluster, b.Cluster) })
	return slices.CompactFunc(bases, func(a, b *pb.Basis) bool { return a.Cluster == b.Cluster })
}
