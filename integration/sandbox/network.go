package sandbox

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// RealNetwork builds the nodes of a production network for [Sandbox.CreateNodes]: 847
// hosts in 119 racks of up to 8, in 3 blocks. Rack names repeat from block to block, so
// a rack is known only by both [BlockLabel] and [RackLabel].
//
// It reads lingjun-topology.csv, Alibaba's published Lingjun topology, from the folder that
// ISOLINE_UPSTREAM_DATA names. Without that variable it generates a network with as many
// hosts and racks in each block.
func RealNetwork() ([]*corev1.Node, error) {
	dir := os.Getenv("ISOLINE_UPSTREAM_DATA")
	if dir == "" {
		return generatedNetwork(), nil
	}
	file, err := os.Open(filepath.Join(dir, "lingjun-topology.csv"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", file.Name(), err)
	}
	if columns := []string{"ip", "DSW", "PSW", "ASW"}; len(rows) == 0 || !slices.Equal(rows[0], columns) {
		return nil, fmt.Errorf("%s must have the columns %v", file.Name(), columns)
	}
	var nodes []*corev1.Node
	for i, row := range rows[1:] { // the hosts' own ids are too long for a hostname label
		nodes = append(nodes, Node(hostName(i), row[2], row[3]))
	}
	return nodes, nil
}

func generatedNetwork() (nodes []*corev1.Node) {
	for _, block := range []struct {
		name         string
		racks, hosts int
	}{{"P8", 29, 179}, {"P10", 48, 362}, {"P12", 42, 306}} {
		// The first racks are full, and the others share the remaining hosts evenly.
		full := block.racks / 2
		for i := range block.hosts {
			rack := i / 8
			if rack >= full {
				rack = full + i%(block.racks-full)
			}
			nodes = append(nodes, Node(hostName(len(nodes)), block.name, fmt.Sprintf("S%d", rack+1)))
		}
	}
	return nodes
}

func hostName(i int) string { return fmt.Sprintf("host-%03d", i+1) }
