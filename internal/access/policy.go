package access

import (
	"fmt"
	"slices"
	"strings"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	estimatorpb "github.com/isoline-project/isoline/proto/karmada/estimator"
)

var (
	readers    = []Role{Reader, Operator}
	operators  = []Role{Operator}
	estimators = []Role{Reader, Operator, Karmada}
)

// listed holds the methods that are not marked NO_SIDE_EFFECTS. One that is neither
// marked nor listed is open to nobody.
var listed = map[string][]Role{
	pb.AgentService_Ingest_FullMethodName: {Watcher},
	pb.AgentService_Apply_FullMethodName:  {Writer},

	pb.ClusterService_PauseCluster_FullMethodName:   operators,
	pb.ClusterService_ResumeCluster_FullMethodName:  operators,
	pb.ClusterService_ApproveCluster_FullMethodName: operators,
	pb.ClusterService_ForgetCluster_FullMethodName:  operators,

	pb.GangService_Reserve_FullMethodName: operators,
	pb.GangService_Release_FullMethodName: operators,

	pb.EvictionService_ApplyPlan_FullMethodName: operators,
	pb.EvictionService_StopPlan_FullMethodName:  operators,

	estimatorpb.Estimator_MaxAvailableReplicas_FullMethodName:      estimators,
	estimatorpb.Estimator_MaxAvailableComponentSets_FullMethodName: estimators,
	estimatorpb.Estimator_GetUnschedulableReplicas_FullMethodName:  estimators,

	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName: readers,
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo":  readers,
	healthpb.Health_List_FullMethodName:                               readers,
	healthpb.Health_Watch_FullMethodName:                              readers,
}

func rolesFor(method string) []Role {
	if roles, ok := listed[method]; ok {
		return roles
	}
	name := strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", ".")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	if m, ok := found.(protoreflect.MethodDescriptor); ok {
		if options, _ := m.Options().(*descriptorpb.MethodOptions); options.GetIdempotencyLevel() == descriptorpb.MethodOptions_NO_SIDE_EFFECTS {
			return readers
		}
	}
	return nil
}

// Public reports whether a gRPC method, given by its full name, needs no credential.
func Public(method string) bool { return method == healthpb.Health_Check_FullMethodName }

// ReadOnly reports whether a method only answers questions.
func ReadOnly(method string) bool { return slices.Contains(rolesFor(method), Reader) }

// MayCall fails unless the identity's role may call a method.
func (id Identity) MayCall(method string) error {
	roles := rolesFor(method)
	if slices.Contains(roles, id.Role) {
		return nil
	}
	if len(roles) == 0 {
		return fmt.Errorf("no role may call %s", method)
	}
	return fmt.Errorf("%s may not call %s, which needs the role %s", id, method, roles[0])
}

// MaySend fails if a stream's message opens a session for another cluster than the identity's.
func (id Identity) MaySend(message any) error {
	if m, ok := message.(interface{ GetHello() *pb.Hello }); ok && m.GetHello() != nil && m.GetHello().Cluster != id.Name {
		return fmt.Errorf("%s may not act for the cluster %.63q", id, m.GetHello().Cluster)
	}
	return nil
}
