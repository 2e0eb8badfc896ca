package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/whatif"
)

// whatIfFlags asks about a cluster that differs from the real one.
type whatIfFlags struct {
	withoutNodes, withoutWorkloads []string
	withNodes                      moreNodesFlag
}

func (f *whatIfFlags) bind(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.withoutNodes, "without-nodes", nil, "answer as if the nodes with this name or label `SELECTOR` were gone, and their pods too; repeatable")
	flags.StringArrayVar(&f.withoutWorkloads, "without-workload", nil, "answer as if this running `WORKLOAD`, such as job/train or job/ml/train, had ended; repeatable")
	flags.Var(&f.withNodes, "with-nodes", "answer as if there were COUNT more nodes like NODE, in the same rack or other domain; repeatable")
}

// request returns nil if no flag is set.
func (f *whatIfFlags) request() *pb.WhatIf {
	if len(f.withoutNodes)+len(f.withoutWorkloads)+len(f.withNodes) == 0 {
		return nil
	}
	return &pb.WhatIf{WithoutNodes: mapped(f.withoutNodes, nodeOrSelector), WithoutWorkloads: f.withoutWorkloads, WithNodes: f.withNodes}
}

// nodeOrSelector takes "node/a" for a name. A selector such as node/pool=gpu stays as it is.
func nodeOrSelector(text string) string {
	if name, ok := strings.CutPrefix(text, "node/"); ok && len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	return text
}

type moreNodesFlag []*pb.MoreNodes

func (f *moreNodesFlag) Type() string { return "NODE=COUNT" }

func (f *moreNodesFlag) String() string {
	return strings.Join(mapped(*f, func(more *pb.MoreNodes) string { return more.Like + "=" + count(more.Count) }), ",")
}

func (f *moreNodesFlag) Set(value string) error {
	like, number, _ := strings.Cut(value, "=")
	n, err := strconv.ParseUint(number, 10, 32)
	if like == "" || err != nil || n == 0 || n > whatif.MaxNewNodes {
		return fmt.Errorf("expected NODE=COUNT, with a count from 1 to %d", whatif.MaxNewNodes)
	}
	*f = append(*f, &pb.MoreNodes{Like: withoutKind("node", like), Count: uint32(n)})
	return nil
}
