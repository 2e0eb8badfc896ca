package workload

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// builtInOwners is the kinds of owners that every watcher reads. The optional ones are in kinds.Owners.
var builtInOwners = map[schema.GroupKind]pb.Kind{
	{Group: "apps", Kind: "ReplicaSet"}:  pb.Kind_KIND_REPLICA_SET,
	{Group: "apps", Kind: "StatefulSet"}: pb.Kind_KIND_STATEFUL_SET,
	{Group: "apps", Kind: "DaemonSet"}:   pb.Kind_KIND_DAEMON_SET,
	{Group: "batch", Kind: "Job"}:        pb.Kind_KIND_JOB,
	{Kind: "Pod"}:                        pb.Kind_KIND_POD,
}

// OwnerKind returns the kind that an owner reference names, or KIND_UNSPECIFIED unless it is
// a ReplicaSet, StatefulSet, DaemonSet, Job or Pod. The reference may be nil.
func OwnerKind(ref *pb.Owner) pb.Kind {
	group, _, grouped := strings.Cut(ref.GetApiVersion(), "/")
	if !grouped {
		group = ""
	}
	return builtInOwners[schema.GroupKind{Group: group, Kind: ref.GetKind()}]
}

// SizedOwnerKinds lists the kinds of owners whose facts say how many pods they want.
func SizedOwnerKinds() []pb.Kind {
	return []pb.Kind{pb.Kind_KIND_REPLICA_SET, pb.Kind_KIND_STATEFUL_SET, pb.Kind_KIND_JOB}
}
