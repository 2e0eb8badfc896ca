package slurm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// maxSwitchNameLen is the longest name that Slurm accepts for a switch.
const maxSwitchNameLen = 64

// Format writes a cluster's domains as a topology.conf that [Parse] reads back with
// the same nodes under the same nesting. It leaves out domains without nodes. The
// form is block if all domains came from a file in that form, and otherwise tree.
func Format(tree *pb.Tree) (string, error) {
	domains := slices.DeleteFunc(slices.Clone(tree.Domains), func(d *pb.Domain) bool { return d.Usage.GetNodes() == 0 })
	if len(domains) == 0 {
		return "", errors.New("no node is in a domain")
	}
	if tree.SlurmBlocks != nil && !slices.ContainsFunc(domains, func(d *pb.Domain) bool { return d.Source != string(fact.Slurm) }) {
		return formatBlocks(domains, tree.SlurmBlocks), nil
	}
	return formatSwitches(domains, tree.UnplacedNodes), nil
}

func formatBlocks(domains []*pb.Domain, blocks *pb.SlurmBlocks) string {
	nodes := map[string][]string{}
	for _, d := range domains {
		nodes[d.Value] = d.Nodes
	}
	var out strings.Builder
	for _, name := range blocks.Names {
		if out.WriteString("BlockName=" + name); len(nodes[name]) > 0 {
			out.WriteString(" Nodes=" + compress(nodes[name]))
		}
		out.WriteString("\n")
	}
	var sizes []string
	for _, size := range blocks.Sizes {
		sizes = append(sizes, strconv.FormatUint(uint64(size), 10))
	}
	if len(sizes) > 0 {
		out.WriteString("BlockSizes=" + strings.Join(sizes, ",") + "\n")
	}
	return out.String()
}

func formatSwitches(domains []*pb.Domain, unplaced []string) string {
	names, children := switchNames(domains), map[string][]string{}
	for _, d := range domains {
		children[d.Parent] = append(children[d.Parent], names[d.Name])
	}
	var out strings.Builder
	line := func(name, key string, members []string) {
		if len(members) > 0 {
			fmt.Fprintf(&out, "SwitchName=%s %s=%s\n", name, key, compress(members))
		}
	}
	for _, d := range domains {
		name, below := names[d.Name], children[d.Name]
		if len(below) > 0 && len(d.Nodes) > 0 {
			line(name, "Switches", append(below, name+ownNodes))
			line(name+ownNodes, "Nodes", d.Nodes)
		} else {
			line(name, "Switches", below)
			line(name, "Nodes", d.Nodes)
		}
	}
	line(noTopology, "Nodes", unplaced)
	return out.String()
}

// switchNames names each domain by the first of these that is unique and fit for Slurm:
// its value, its path with dashes, its HyperNode's name, and a digest of that.
func switchNames(domains []*pb.Domain) map[string]string {
	dashed := func(d *pb.Domain) string { return strings.ReplaceAll(d.Path, "/", "-") }
	uses, pathUses := map[string]int{noTopology: 2}, map[string]int{}
	hasChildren := map[string]bool{}
	for _, d := range domains {
		hasChildren[d.Parent] = true
		uses[d.Name]++
		pathUses[dashed(d)]++
		if d.Value != d.Name {
			uses[d.Value]++
		}
	}
	names := make(map[string]string, len(domains))
	for _, d := range domains {
		longest := maxSwitchNameLen
		if hasChildren[d.Name] && len(d.Nodes) > 0 {
			longest -= len(ownNodes)
		}
		fit := func(name string) bool {
			return checkName(name) == nil && len(name) <= longest && !strings.HasSuffix(name, ownNodes)
		}
		switch path := dashed(d); {
		case uses[d.Value] == 1 && fit(d.Value):
			names[d.Name] = d.Value
		case uses[path] == 0 && pathUses[path] == 1 && fit(path):
			names[d.Name] = path
		case uses[d.Name] == 1 && fit(d.Name):
			names[d.Name] = d.Name
		default:
			names[d.Name] = fmt.Sprintf("domain-%.10x", sha256.Sum256([]byte(d.Name)))
		}
	}
	return names
}
