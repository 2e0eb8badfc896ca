package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// page is text for a person. Nothing that comes from a cluster can add a line or a
// column to it, or reach the terminal as a control sequence.
type page struct {
	at   timeFlag
	now  time.Time
	wide bool

	lines []line
	// notices repeats the lines that must be seen even if only the items are printed.
	notices []string
	// clusters has the cluster of each heading so far.
	clusters []string
	// namedUnevaluated is true if the first line has said all that there is to say about what was not evaluated.
	namedUnevaluated bool
}

type line struct {
	cells []string
	// object is the zero value unless the line is about one object.
	object object
	// detail is true for an object that is not of the kind being listed, such as a pod under its gang.
	detail bool
	// text is set when the line is laid out.
	text string
}

// object identifies what a line is about. Its name is what -o name prints.
type object struct{ cluster, name string }

// row adds a line whose cells line up with those of the rows next to it.
func (p *page) row(cells ...string) {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	p.lines = append(p.lines, line{cells: mapped(cells, printable)})
}

// item adds a row about one of the objects that the command lists. These are the rows that -o name and --no-headers keep.
func (p *page) item(name string, cells ...string) {
	p.row(cells...)
	about := &p.lines[len(p.lines)-1].object
	if about.name = printable(name); len(p.clusters) > 0 {
		about.cluster = p.clusters[len(p.clusters)-1]
	}
}

// detail adds a row that --watch follows, but that is not an item.
func (p *page) detail(name string, cells ...string) {
	p.item(name, cells...)
	p.lines[len(p.lines)-1].detail = true
}

// line adds a line of its own, which ends a table.
func (p *page) line(format string, args ...any) { p.row(fmt.Sprintf(format, args...)) }

// notice adds a line without which the items would mislead.
func (p *page) notice(format string, args ...any) {
	p.line(format, args...)
	p.notices = append(p.notices, fmt.Sprintf(format, args...))
}

// more says how many rows a table leaves out, if any.
func (p *page) more(n int) {
	if n > 0 {
		p.notice("... and %d more", n)
	}
}

// ifWide returns cells only for -o wide.
func (p *page) ifWide(cells ...string) []string {
	if !p.wide {
		return nil
	}
	return cells
}

// heading begins a cluster's part of an answer; i counts the parts from 0.
func (p *page) heading(i int, b *pb.Basis) {
	if p.clusters = append(p.clusters, b.Cluster); i > 0 {
		p.row()
	}
	switch {
	case p.at.Timestamp != nil:
		p.line("Cluster %s at revision %d, as of %s", b.Cluster, b.Revision, localTime(p.at.Timestamp))
	case b.Revision == 0 && !b.Stale:
		p.line("Cluster %s", b.Cluster)
	default:
		p.line("Cluster %s at revision %d", b.Cluster, b.Revision)
	}
	if b.Stale {
		p.line("STALE: %s", b.StaleReason)
		p.notices = append(p.notices, fmt.Sprintf("Cluster %s is STALE: %s", b.Cluster, b.StaleReason))
	}
}

const noClusters = "No clusters yet: no watcher has connected."

// eachCluster gives each cluster a heading, and then calls render for it.
func (p *page) eachCluster(bases []*pb.Basis, render func(cluster string)) {
	if len(bases) == 0 {
		p.notice(noClusters)
	}
	for i, basis := range bases {
		p.heading(i, basis)
		render(basis.Cluster)
	}
}

// inCluster returns the entries of one cluster.
func inCluster[T interface{ GetCluster() string }](all []T, cluster string) []T {
	return slices.DeleteFunc(slices.Clone(all), func(each T) bool { return each.GetCluster() != cluster })
}

// items returns the items alone. Since they lose their headings, each begins with its cluster if there are several.
func (p *page) items() (items []line) {
	for _, l := range p.lines {
		if l.object.name == "" || l.detail {
			continue
		}
		if len(p.clusters) > 1 {
			l.cells = slices.Concat([]string{l.object.cluster}, l.cells)
		}
		items = append(items, l)
	}
	return items
}

// names returns a line for each object among the items.
func (p *page) names() (names []line) {
	seen := map[object]bool{}
	for _, l := range p.items() {
		if !seen[l.object] {
			seen[l.object], l.text = true, l.object.name
			names = append(names, l)
		}
	}
	return names
}

// aligned sets the text of some lines, with their cells in columns.
func aligned(lines []line) []line {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, l := range lines {
		_, _ = fmt.Fprintln(table, strings.Join(l.cells, "\t")) // a strings.Builder never fails
	}
	_ = table.Flush()
	for i, laid := range strings.Split(text.String(), "\n")[:len(lines)] {
		lines[i].text = laid
	}
	return lines
}

// present is the time that the page is about.
func (p *page) present() time.Time {
	if p.at.Timestamp != nil {
		return p.at.AsTime()
	}
	return p.now
}

func (p *page) age(t *timestamppb.Timestamp) string {
	if t == nil {
		return "-"
	}
	return duration.HumanDuration(max(p.present().Sub(t.AsTime()), 0))
}

func (p *page) until(t *timestamppb.Timestamp) string {
	return duration.HumanDuration(max(t.AsTime().Sub(p.present()), 0))
}

func orDash(s string) string {
	if s == "" {
		return "-"
	}
	return s
}

func yesOrNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}

func count[N int | int32 | uint32 | int64 | uint64](n N) string { return fmt.Sprint(n) }

// plural gives "1 node" or "2 nodes".
func plural[N int | int32 | uint32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// enumWord gives "waiting" for GANG_STATE_WAITING and the prefix GANG_STATE_.
func enumWord(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

// some lists the first few distinct names; -o json has all.
func some(names []string) string {
	seen := map[string]bool{}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) (repeated bool) {
		repeated, seen[name] = seen[name], true
		return repeated
	})
	return someOf(names, len(names))
}

// someOf is some for the first of a total number of distinct names.
func someOf(names []string, total int) string {
	const shown = 4
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown-1], ", "), total-shown+1)
}

func gpus(u *pb.Usage) string {
	text := fmt.Sprintf("%d/%d", u.GetFreeGpus(), u.GetGpus())
	if u.GetUnavailableGpus() > 0 {
		text += fmt.Sprintf(" (%d unavailable)", u.UnavailableGpus)
	}
	return text
}

func cpus(u *pb.Usage) string {
	cores := func(millis int64) string { return strconv.FormatFloat(float64(millis/100)/10, 'f', -1, 64) }
	return cores(u.GetFreeCpuMillis()) + "/" + cores(u.GetCpuMillis())
}

func memory(u *pb.Usage) string {
	return fmt.Sprintf("%d/%dGi", u.GetFreeMemoryBytes()>>30, u.GetMemoryBytes()>>30)
}

func held(u *pb.Usage) string {
	if u.GetHeldNodes() == 0 {
		return "-"
	}
	return plural(u.HeldNodes, "node") + ", " + plural(u.HeldGpus, "GPU")
}
