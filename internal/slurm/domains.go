package slurm

import (
	"fmt"
	"slices"
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	// noTopology is the switch for nodes whose place is not known. It is not a domain.
	noTopology = "no-topology"
	// ownNodes ends the name of a leaf that stands for its parent's own nodes, since
	// Slurm allows a switch only one kind of child.
	ownNodes = ".own-nodes"
	// blockLevel is the level of the blocks. A group of them has its size added.
	blockLevel = "block"

	// maxDefaultSpan is the most blocks that Slurm groups when it is given no sizes.
	maxDefaultSpan = 16

	maxWarnings = 20
)

// tree turns switches into domains. The result does not depend on the order of the lines.
//
// Slurm lets a switch have several parents, and Volcano does not. The first by name
// keeps it, and a switch that is left with no child is dropped. Nothing is lost where
// the parents have the same children, as the spines of a fat tree do.
func (f *file) tree() (*pb.Fabric, error) {
	heights := map[*record]int{}
	for _, r := range f.switches {
		if err := f.measure(r, heights); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(f.switches, func(a, b *record) int { return strings.Compare(a.name, b.name) })
	slices.SortStableFunc(f.switches, func(a, b *record) int { return heights[a] - heights[b] })

	fabric, kept, parents := &pb.Fabric{}, map[string]bool{}, map[string]*record{}
	for _, r := range f.switches {
		if r.name == noTopology {
			continue
		}
		d := &pb.FabricDomain{Name: r.name, Hosts: r.nodes}
		for _, name := range r.switches {
			switch parent := parents[name]; {
			case !kept[name]:
			case parent != nil:
				if len(fabric.Warnings) < maxWarnings && !slices.Equal(parent.switches, r.switches) {
					fabric.Warnings = append(fabric.Warnings, fmt.Sprintf("switch %s is under both %s and %s; it stays under %[2]s", name, parent.name, r.name))
				}
			case name == r.name+ownNodes && len(f.byName[name].switches) == 0:
				parents[name], kept[name] = r, false
				d.Hosts = set(slices.Concat(d.Hosts, f.byName[name].nodes))
			default:
				parents[name], d.Children = r, append(d.Children, name)
			}
		}
		kept[r.name] = len(d.Hosts)+len(d.Children) > 0
		fabric.Domains = append(fabric.Domains, d)
	}
	fabric.Domains = slices.DeleteFunc(fabric.Domains, func(d *pb.FabricDomain) bool { return !kept[d.Name] })
	return fabric, nil
}

// measure enters the height of a switch, and of all below it. Those being measured have 0.
func (f *file) measure(r *record, heights map[*record]int) error {
	if height, seen := heights[r]; seen && height == 0 {
		return fmt.Errorf("line %d: switch %s is under itself", r.line, r.name)
	} else if seen {
		return nil
	}
	heights[r] = 0
	height := 1
	for _, name := range r.switches {
		child := f.byName[name]
		if child == nil {
			return fmt.Errorf("line %d: switch %s has the child %s, which no line defines", r.line, r.name, name)
		}
		if err := f.measure(child, heights); err != nil {
			return err
		}
		height = max(height, heights[child]+1)
	}
	if heights[r] = height; height > maxTiers {
		return fmt.Errorf("line %d: switch %s lies above the limit of %d tiers", r.line, r.name, maxTiers)
	}
	return nil
}

// blockSizes returns the file's sizes, or else Slurm's default: that of the first block with nodes,
// doubled until it spans all the blocks or [maxDefaultSpan] of them.
func (f *file) blockSizes() []uint32 {
	first := slices.IndexFunc(f.blocks, func(r *record) bool { return len(r.nodes) > 0 })
	if len(f.sizes) > 0 || first < 0 {
		return f.sizes
	}
	sizes := []uint32{uint32(len(f.blocks[first].nodes))}
	for span := 1; span < min(len(f.blocks), maxDefaultSpan); span *= 2 {
		sizes = append(sizes, 2*sizes[len(sizes)-1])
	}
	return sizes
}

// blockTree makes a domain of each block, and of each run of blocks that a larger
// block size spans. A block without nodes only keeps its place in the order.
func (f *file) blockTree() (*pb.Fabric, error) {
	fabric := &pb.Fabric{Blocks: &pb.SlurmBlocks{Sizes: f.sizes}}
	homes := map[string]*record{}
	var row []*pb.FabricDomain
	for _, r := range f.blocks {
		for _, node := range r.nodes {
			if home := homes[node]; home != nil {
				return nil, fmt.Errorf("line %d: node %s is already in block %s", r.line, node, home.name)
			}
			homes[node] = r
		}
		fabric.Blocks.Names = append(fabric.Blocks.Names, r.name)
		row = append(row, &pb.FabricDomain{Name: r.name, Level: blockLevel, Hosts: r.nodes})
	}
	empty := func(d *pb.FabricDomain) bool { return len(d.Hosts)+len(d.Children) == 0 }
	fabric.Domains = slices.Clone(row)
	sizes := f.blockSizes()
	for i := 1; i < len(sizes); i++ {
		level := fmt.Sprintf("%s-%d", blockLevel, sizes[i])
		var above []*pb.FabricDomain
		for run := range slices.Chunk(row, int(sizes[i]/sizes[i-1])) {
			d := &pb.FabricDomain{Name: fmt.Sprintf("%s-%d", level, len(above)+1), Level: level}
			for f.byName[d.Name] != nil {
				d.Name += "_"
			}
			for _, child := range run {
				if !empty(child) {
					d.Children = append(d.Children, child.Name)
				}
			}
			above = append(above, d)
		}
		row, fabric.Domains = above, append(fabric.Domains, above...)
	}
	fabric.Domains = slices.DeleteFunc(fabric.Domains, empty)
	return fabric, nil
}
