package ufm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type port struct {
	Description string `json:"description"`
	Host        string `json:"system_name"`
	Leaf        string `json:"peer_node_name"`
}

var errNotPorts = errors.New("the reply is not a JSON array of ports")

// readPorts reads a reply port by port, and keeps only which host is on which leaf.
func readPorts(r io.Reader) (*pb.Fabric, error) {
	decoder := json.NewDecoder(transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder())))
	switch first, err := decoder.Token(); {
	case errors.Is(err, io.EOF):
		return nil, errors.New("the reply is empty")
	case err != nil:
		return nil, explainRead(err)
	case first != json.Delim('['):
		return nil, errNotPorts
	}
	w, ports := wiring{leafOf: map[string]string{}, merged: map[string]string{}}, 0
	for ; decoder.More(); ports++ {
		var p port
		if err := decoder.Decode(&p); err != nil {
			return nil, explainRead(err)
		}
		if strings.Contains(p.Description, "Computer") && p.Host != "" && p.Leaf != "" {
			w.connect(strings.ToLower(p.Host), p.Leaf)
		}
	}
	if _, err := decoder.Token(); err != nil {
		return nil, explainRead(err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errNotPorts
	}
	if len(w.leafOf) == 0 {
		return nil, fmt.Errorf("the reply has %d ports, and none joins a computer to a switch", ports)
	}
	return w.fabric(), nil
}

func explainRead(err error) error {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("the reply is larger than the limit of %d MiB", tooLarge.Limit>>20)
	}
	_, badSyntax := errors.AsType[*json.SyntaxError](err)
	if _, badType := errors.AsType[*json.UnmarshalTypeError](err); badSyntax || badType {
		return errNotPorts
	}
	return explain(err)
}

// wiring groups the leaf switches that share a host, transitively.
type wiring struct {
	// leafOf holds one leaf of each host.
	leafOf map[string]string
	// merged leads from a leaf toward the smallest of its group, which has no entry.
	merged map[string]string
}

func (w wiring) connect(host, leaf string) {
	other, known := w.leafOf[host]
	if !known {
		w.leafOf[host] = leaf
	} else if a, b := w.group(leaf), w.group(other); a != b {
		w.merged[max(a, b)] = min(a, b)
	}
}

func (w wiring) group(leaf string) string {
	root := leaf
	for w.merged[root] != "" {
		root = w.merged[root]
	}
	for leaf != root {
		leaf, w.merged[leaf] = w.merged[leaf], root
	}
	return root
}

// fabric gives the groups in Volcano's order, under one spine.
func (w wiring) fabric() *pb.Fabric {
	hosts := map[string][]string{}
	for _, host := range slices.Sorted(maps.Keys(w.leafOf)) {
		group := w.group(w.leafOf[host])
		hosts[group] = append(hosts[group], host)
	}
	fabric, spine := &pb.Fabric{}, &pb.FabricDomain{Name: "spine"}
	for _, group := range slices.Sorted(maps.Keys(hosts)) {
		leaves := &pb.FabricDomain{Name: "leaves of " + group, Hosts: hosts[group]}
		fabric.Domains, spine.Children = append(fabric.Domains, leaves), append(spine.Children, leaves.Name)
	}
	fabric.Domains = append(fabric.Domains, spine)
	return fabric
}
