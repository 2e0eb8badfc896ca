package placement

import (
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Deprecated: Use the types of the same names in package workload.
type (
	Gang   = workload.Gang
	Level  = workload.Level
	Levels = workload.Levels
	Member = workload.Member
	Pod    = workload.Pod
	Role   = workload.Role
	Slice  = workload.Slice
)

// Deprecated: Use the constants of the same names in package workload.
const (
	DefaultRole = workload.DefaultRole
	MaxPods     = workload.MaxPods
)

// PodOf returns the pod that a fact describes.
//
// Deprecated: Use [workload.PodOf].
func PodOf(f *pb.Fact) Pod { return workload.PodOf(f) }

// Read makes a gang of pods.
//
// Deprecated: Use [workload.FromPods].
func Read(pods []*pb.Fact, owners ...*pb.Fact) (*Gang, error) {
	return workload.FromPods(pods, owners...)
}
