package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type format string

const (
	formatTable format = "table"
	formatJSON  format = "json"
	formatYAML  format = "yaml"
)

// output is the -o flag.
type output struct {
	format format
	// extra is the formats that the command prints by itself.
	extra []string
	// stream puts each JSON message on one line, and --- before each in YAML.
	stream bool
	// at is the time that the answer is about.
	at timeFlag
}

func (o *output) String() string { return string(o.format) }
func (o *output) Type() string   { return "format" }

func (o *output) Set(value string) error {
	if o.format = format(value); !slices.Contains(o.formats(), value) {
		return fmt.Errorf("choose %s", o.choices())
	}
	return nil
}

func (o *output) formats() []string {
	return append([]string{string(formatTable), string(formatJSON), string(formatYAML)}, o.extra...)
}

func (o *output) choices() string {
	all := o.formats()
	return strings.Join(all[:len(all)-1], ", ") + " or " + all[len(all)-1]
}

func (o *output) bind(cmd *cobra.Command) {
	o.format = formatTable
	cmd.Flags().VarP(o, "output", "o", o.choices())
	complete(cmd, "output", o.formats()...)
}

// print writes a reply as protobuf JSON, as YAML, or through render.
func (o *output) print(cmd *cobra.Command, reply proto.Message, render func(*page)) error {
	if o.format == formatTable {
		p := &page{table: tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0), at: o.at}
		render(p)
		return p.table.Flush()
	}
	data, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(reply)
	if err != nil {
		return err
	}
	return o.writeJSON(cmd.OutOrStdout(), data)
}

func (o *output) writeJSON(w io.Writer, data []byte) (err error) {
	var text bytes.Buffer
	switch {
	case o.format == formatYAML:
		if o.stream {
			text.WriteString("---\n")
		}
		data, err = yaml.JSONToYAML(data)
		text.Write(bytes.TrimSuffix(data, []byte("\n")))
	case o.stream: // protojson's spacing varies on purpose
		err = json.Compact(&text, data)
	default:
		err = json.Indent(&text, data, "", "  ")
	}
	if err != nil {
		return err
	}
	text.WriteByte('\n')
	_, err = text.WriteTo(w)
	return err
}

// page is text for a person. Nothing that comes from a cluster can add a line or a
// column to it, or reach the terminal as a control sequence.
type page struct {
	// namedUnevaluated is true if the first line has said all that there is to say about what was not evaluated.
	namedUnevaluated bool
	table            *tabwriter.Writer
	at               timeFlag
}

// row adds a line whose cells line up with those of the rows next to it.
func (p *page) row(cells ...string) {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	_, _ = io.WriteString(p.table, strings.Join(mapped(cells, printable), "\t")+"\n") // Flush reports errors
}

// line adds a line of its own, which ends a table.
func (p *page) line(format string, args ...any) { p.row(fmt.Sprintf(format, args...)) }

// heading begins a cluster's part of an answer; i counts the parts from 0.
func (p *page) heading(i int, b *pb.Basis) {
	if i > 0 {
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
	}
}

const noClusters = "No clusters yet: no watcher has connected."

// printable spells out the characters that are not plain text.
func printable(s string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func orDash(s string) string {
	if s == "" {
		return "-"
	}
	return s
}

func count[N int | int32 | uint32 | int64 | uint64](n N) string { return fmt.Sprint(n) }

// plural gives "1 node" or "2 nodes".
func plural[N int | int32 | uint32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func age(t *timestamppb.Timestamp) string {
	if t == nil {
		return "-"
	}
	return duration.HumanDuration(time.Since(t.AsTime()))
}

// age counts up to the time that the page is about.
func (p *page) age(t *timestamppb.Timestamp) string {
	if t == nil || p.at.Timestamp == nil {
		return age(t)
	}
	return duration.HumanDuration(p.at.AsTime().Sub(t.AsTime()))
}

func gpus(u *pb.Usage) string { return fmt.Sprintf("%d/%d", u.GetFreeGpus(), u.GetGpus()) }

func cpus(u *pb.Usage) string {
	cores := func(millis int64) string { return strconv.FormatFloat(float64(millis/100)/10, 'f', -1, 64) }
	return cores(u.GetFreeCpuMillis()) + "/" + cores(u.GetCpuMillis())
}

func held(u *pb.Usage) string {
	if u.GetHeldNodes() == 0 {
		return "-"
	}
	return plural(u.HeldNodes, "node") + ", " + plural(u.HeldGpus, "GPU")
}
