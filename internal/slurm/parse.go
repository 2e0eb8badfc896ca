// Package slurm reads and writes Slurm's topology.conf, in its tree and block forms. It reads topology.yaml too.
package slurm

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/isoline-project/isoline/internal/textfile"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// MaxBytes is the largest file that is read.
const MaxBytes = 4 << 20

const (
	maxNames     = 500_000
	maxNameBytes = 16 << 20
	maxNameLen   = 253
	maxRecords   = 20_000
	maxTiers     = 16
	// maxMembers keeps a HyperNode within what etcd stores.
	maxMembers = 10_000
)

var errLongName = fmt.Errorf("a name is longer than the limit of %d bytes", maxNameLen)

// record is one switch or block.
type record struct {
	name            string
	line            int
	nodes, switches []string
}

// file is the records of a topology.conf, in order.
type file struct {
	switches, blocks []*record
	sizes            []uint32
	byName           map[string]*record
	budget           *budget
}

// Parse reads a topology.conf or a topology.yaml, in UTF-8 or UTF-16 and with any line ending.
// It returns a fabric with at least one host, or an error that names the line at fault.
func Parse(r io.Reader) (*pb.Fabric, error) {
	text, err := textfile.Read(r, MaxBytes)
	if err != nil {
		return nil, err
	}
	f := &file{byName: map[string]*record{}, budget: newBudget()}
	read := f.readConf
	if yamlStart.Match(text) {
		read = f.readYAML
	}
	if err := read(text); err != nil {
		return nil, err
	}

	build := f.tree
	if f.hasBlocks() {
		build = f.blockTree
	}
	fabric, err := build()
	if err != nil {
		return nil, err
	}
	if len(fabric.Domains) == 0 {
		return nil, errors.New("it puts no node under a switch or in a block")
	}
	for _, d := range fabric.Domains {
		if n := len(d.Hosts) + len(d.Children); n > maxMembers {
			return nil, fmt.Errorf("%s has %d members, more than the limit of %d", d.Name, n, maxMembers)
		}
	}
	return fabric, nil
}

func (f *file) readConf(text []byte) error {
	var pending strings.Builder // a line and those that continue it
	number, first := 0, 0
	for line := range strings.SplitSeq(string(text)+"\n", "\n") {
		if number++; pending.Len() == 0 {
			first = number
		}
		line, _, _ = strings.Cut(line, "#")
		line, continued := strings.CutSuffix(strings.TrimRightFunc(line, unicode.IsSpace), `\`)
		if strings.HasSuffix(pending.String(), ",") {
			line = strings.TrimLeftFunc(line, unicode.IsSpace)
		}
		if pending.WriteString(line); continued {
			continue
		}
		if err := f.add(first, pending.String()); err != nil {
			return fmt.Errorf("line %d: %w", first, err)
		}
		pending.Reset()
	}
	return nil
}

func (f *file) hasBlocks() bool { return len(f.blocks)+len(f.sizes) > 0 }

type pair struct{ key, value string }

func (p pair) is(key string) bool { return strings.EqualFold(p.key, key) }

var pairPattern = regexp.MustCompile(`^([A-Za-z]+) ?=(?: ?"([^"]*)"| ([^ ="]+)|([^ "]*))(?: |$)`)

// splitPairs reads a line of Key=Value pairs. A value may be in double quotes.
func splitPairs(line string) (pairs []pair, err error) {
	const most = 4
	for rest := strings.Join(strings.Fields(line), " "); rest != ""; {
		m := pairPattern.FindStringSubmatch(rest)
		switch word, _, _ := strings.Cut(rest, " "); {
		case m == nil && len(pairs) == 0 && strings.EqualFold(word, "include"):
			return nil, errors.New("the Include directive is not supported; put the records in one file")
		case m == nil:
			return nil, fmt.Errorf("%s is not of the form Key=Value; a list may hold no spaces", quote(word))
		case slices.ContainsFunc(pairs, func(p pair) bool { return p.is(m[1]) }):
			return nil, fmt.Errorf("%s is given twice; each record needs a line of its own", quote(m[1]))
		case len(pairs) == most:
			return nil, fmt.Errorf("a record has at most %d keys", most)
		}
		pairs, rest = append(pairs, pair{m[1], m[2] + m[3] + m[4]}), rest[len(m[0]):]
	}
	return pairs, nil
}

func (f *file) add(line int, text string) error {
	pairs, err := splitPairs(text)
	if err != nil || len(pairs) == 0 {
		return err
	}
	switch head := pairs[0]; {
	case head.is("SwitchName") && f.hasBlocks(), (head.is("BlockName") || head.is("BlockSizes")) && len(f.switches) > 0:
		return errors.New("switches and blocks cannot be in one file")
	case head.is("SwitchName"), head.is("BlockName"):
		return f.addRecord(line, head, pairs[1:])
	case head.is("BlockSizes") && (len(pairs) > 1 || len(f.sizes) > 0):
		return errors.New("BlockSizes must be given once, on a line of its own")
	case head.is("BlockSizes"):
		f.sizes, err = parseSizes(head.value)
		return err
	case head.is("RingName"):
		return errors.New("a ring is not read, only switches and blocks")
	default:
		return fmt.Errorf("a record begins with SwitchName, BlockName or BlockSizes, not %s", quote(head.key))
	}
}

func (f *file) addRecord(line int, head pair, pairs []pair) (err error) {
	if err := checkName(head.value); err != nil {
		return fmt.Errorf("%s: %w", head.key, err)
	}
	r, isSwitch := &record{name: head.value, line: line}, head.is("SwitchName")
	for _, p := range pairs {
		switch {
		case p.is("Nodes"):
			r.nodes, err = f.budget.expand(strings.ToLower(p.value))
		case isSwitch && p.is("Switches"):
			r.switches, err = f.budget.expand(p.value)
		case isSwitch && p.is("LinkSpeed"):
		case isSwitch:
			return fmt.Errorf("a switch has Nodes, Switches and LinkSpeed, but no %s", quote(p.key))
		default:
			return fmt.Errorf("a block has Nodes, but no %s", quote(p.key))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.key, err)
		}
	}
	r.nodes, r.switches = set(r.nodes), set(r.switches)

	switch earlier := f.byName[r.name]; {
	case isSwitch && len(r.nodes)+len(r.switches) == 0:
		return fmt.Errorf("switch %s has neither Nodes nor Switches", r.name)
	case earlier != nil && (!isSwitch || min(len(r.nodes), len(earlier.nodes))+min(len(r.switches), len(earlier.switches)) > 0):
		return fmt.Errorf("%s is already defined on line %d", r.name, earlier.line)
	case earlier != nil: // topograph gives a switch one line for each kind of child
		earlier.nodes, earlier.switches = append(earlier.nodes, r.nodes...), append(earlier.switches, r.switches...)
	case len(f.byName) == maxRecords:
		return fmt.Errorf("more than the limit of %d switches or blocks", maxRecords)
	case isSwitch:
		f.byName[r.name], f.switches = r, append(f.switches, r)
	default:
		f.byName[r.name], f.blocks = r, append(f.blocks, r)
	}
	return nil
}

func parseSizes(list string) (sizes []uint32, err error) {
	for text := range strings.SplitSeq(list, ",") {
		n, err := strconv.ParseUint(text, 10, 32)
		if err != nil || n == 0 {
			return nil, fmt.Errorf("BlockSizes: %s is not a positive whole number", quote(text))
		}
		if len(sizes) > 0 {
			last := uint64(sizes[len(sizes)-1])
			if factor := n / last; n%last != 0 || factor < 2 || factor&(factor-1) != 0 {
				return nil, fmt.Errorf("BlockSizes: %d is not %d times 2, 4, 8 or a higher power of two", n, last)
			}
		}
		if sizes = append(sizes, uint32(n)); len(sizes) > maxTiers {
			return nil, fmt.Errorf("BlockSizes: more than the limit of %d tiers", maxTiers)
		}
	}
	return sizes, nil
}

func checkName(name string) error {
	switch {
	case name == "":
		return errors.New("the name is missing")
	case len(name) > maxNameLen:
		return errLongName
	}
	return checkCharacters(name)
}

func checkCharacters(text string) error {
	for _, c := range text {
		if c <= ' ' || c > '~' || strings.ContainsRune(`[],=#"'\;`, c) {
			return fmt.Errorf("a name cannot hold %q", c)
		}
	}
	return nil
}

func set(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

// quote shows a user's text in a message, cut short if it is long.
func quote(text string) string {
	const most = 60
	if len(text) > most {
		text = text[:most] + "..."
	}
	return strconv.Quote(text)
}
