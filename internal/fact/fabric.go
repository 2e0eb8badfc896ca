package fact

import pb "github.com/isoline-project/isoline/proto/isoline/v1"

// FabricSource is a source of topology other than node labels. Its value is also
// that of the ownership label on its HyperNodes.
type FabricSource string

// The sources of fabrics.
const (
	UFM   FabricSource = "ufm"
	Slurm FabricSource = "slurm"
)

// Key returns the key of the source's last good tree.
func (s FabricSource) Key() Key { return Key{Kind: pb.Kind_KIND_FABRIC, Name: string(s)} }

// FaultKey returns the key of the fact that the source cannot be read.
func (s FabricSource) FaultKey() Key {
	return Key{Kind: pb.Kind_KIND_FABRIC, Name: string(s) + "-fault"}
}

// Tree returns the fact that the source gives this tree.
func (s FabricSource) Tree(tree *pb.Fabric) *pb.Fact {
	return &pb.Fact{Key: s.Key().Proto(), Body: &pb.Fact_Fabric{Fabric: tree}}
}

// Fault returns the fact that the source cannot be read.
func (s FabricSource) Fault(cause string) *pb.Fact {
	return &pb.Fact{Key: s.FaultKey().Proto(), Body: &pb.Fact_Fabric{Fabric: &pb.Fabric{Fault: Text(cause)}}}
}
