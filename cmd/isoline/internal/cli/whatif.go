package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/whatif"
)

// whatIfFlags asks about a cluster that differs from the real one.
type whatIfFlags struct {
	withoutNodes, withoutWorkloads []string
	withNodes                      moreNodesFlag
}

func (f *whatIfFlags) bind(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.withoutNodes, "without-nodes", nil, "answer as if a node, given by name or by a label `SELECTOR`, were gone with its pods; repeatable")
	flags.StringArrayVar(&f.withoutWorkloads, "without-workload", nil, "answer as if the running `[[KIND/]NAMESPACE/]NAME` had ended; repeatable")
	flags.Var(&f.withNodes, "with-nodes", "answer as if there were COUNT more nodes like NODE, in its domains; repeatable")
}

// request returns nil if no flag is set.
func (f *whatIfFlags) request() *pb.WhatIf {
	if len(f.withoutNodes)+len(f.withoutWorkloads)+len(f.withNodes) == 0 {
		return nil
	}
	return &pb.WhatIf{WithoutNodes: f.withoutNodes, WithoutWorkloads: f.withoutWorkloads, WithNodes: f.withNodes}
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
	*f = append(*f, &pb.MoreNodes{Like: like, Count: uint32(n)})
	return nil
}
