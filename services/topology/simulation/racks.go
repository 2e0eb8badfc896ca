package simulation

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/whatif"
)

// copyRack returns the facts of new racks beside the one with the most GPUs, and a note that says which that is.
func copyRack(v *view.View, copies int) (facts []*pb.Fact, note string, err error) {
	var rack *domains.Domain
	most := -1
	for d := range v.Tree().All() {
		gpus := 0
		for n := range v.Nodes(d.Direct) {
			all, _ := v.NodeGPUs(n)
			gpus += int(all)
		}
		if len(d.Members) > 0 && len(d.Children) == 0 && gpus > most {
			rack, most = d, gpus
		}
	}
	switch {
	case rack == nil || !rack.FromLabels():
		return nil, "", errors.New("racks can be added only where node labels give the levels; set --levels")
	case copies > whatif.MaxNewNodes/len(rack.Members):
		return nil, "", fmt.Errorf("%d racks of %d nodes are more than the limit of %d new nodes", copies, len(rack.Members), whatif.MaxNewNodes)
	}
	for i := 1; i <= copies; i++ {
		for _, id := range rack.Members {
			like := v.NodeByID(id)
			for _, f := range whatif.CopyNode(v.State, like, fmt.Sprintf("%s-new-%d", like.Name, i)) {
				if f = proto.CloneOf(f); f.GetNode() != nil {
					f.Labels[rack.Level] = fmt.Sprint("new-", i)
				}
				facts = append(facts, f)
			}
		}
	}
	return facts, fmt.Sprintf("Added racks: %d like %s, with %d nodes each.", copies, rack.PathName(), len(rack.Members)), nil
}
