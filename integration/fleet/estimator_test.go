package fleet

import (
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

// message is encoded field by field, so that the tests share nothing with the
// server's .proto file. Kubernetes' own code encodes the values in it.
type message []byte

func (m message) with(field protowire.Number, value []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m[:len(m):len(m)], field, protowire.BytesType), value)
}

func (m message) text(field protowire.Number, s string) message { return m.with(field, []byte(s)) }

func (m message) number(field protowire.Number, n int64) message {
	return protowire.AppendVarint(protowire.AppendTag(m[:len(m):len(m)], field, protowire.VarintType), uint64(n))
}

func (m message) entry(field protowire.Number, key string, value []byte) message {
	return m.with(field, message{}.text(1, key).with(2, value))
}

func encode(value interface{ Marshal() ([]byte, error) }) []byte {
	data, err := value.Marshal()
	if err != nil {
		panic(err)
	}
	return data
}

// gpus is a pod's requirements, with its requests in the given field.
func gpus(field protowire.Number, quantity string) message {
	return message{}.entry(field, string(sandbox.GPU), encode(new(resource.MustParse(quantity))))
}

type rawCodec struct{}

func (rawCodec) Name() string                  { return "proto" }
func (rawCodec) Marshal(v any) ([]byte, error) { return v.(message), nil }
func (rawCodec) Unmarshal(data []byte, v any) error {
	*v.(*message) = append(message{}, data...)
	return nil
}

// estimate calls a method, and returns the reply's only field.
func (f fleet) estimate(t *testing.T, method string, request message) (int32, error) {
	conn, err := grpc.NewClient(f.Topology.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	harness.Must(t, err)
	defer func() { _ = conn.Close() }()
	var reply message
	err = conn.Invoke(t.Context(), "/github.com.karmada_io.karmada.pkg.estimator.service.Estimator/"+method, request, &reply, grpc.ForceCodec(rawCodec{}))
	if err != nil || len(reply) == 0 {
		return 0, err
	}
	field, kind, size := protowire.ConsumeTag(reply)
	if field != 1 || kind != protowire.VarintType {
		t.Fatalf("the reply is %x", reply)
	}
	n, _ := protowire.ConsumeVarint(reply[size:])
	return int32(n), nil
}

func (f fleet) expectEstimate(t *testing.T, method string, request message, want int32) {
	t.Helper()
	harness.EventuallyEqual(t, want, func() (int32, error) { return f.estimate(t, method, request) })
}

func (f fleet) expectFree(t *testing.T, cluster string, want int32) {
	t.Helper()
	f.expectEstimate(t, "MaxAvailableReplicas", message{}.text(1, cluster).with(2, gpus(5, "1")), want)
}

func (f fleet) estimator(t *testing.T) {
	f.expectFree(t, "east", 5)
	f.expectFree(t, "west", 4)
	f.expectFree(t, "unwatched", -1)

	west := message{}.text(1, "west")
	toleration := encode(&corev1.Toleration{Key: "team", Operator: corev1.TolerationOpEqual, Value: "ml", Effect: corev1.TaintEffectNoSchedule, TolerationSeconds: new(int64(5))})
	inRack2 := encode(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: sandbox.RackLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{"rack-2"}},
	}}}})
	component := func(requests message, replicas int64) message {
		return message{}.text(1, "part").with(2, requests).number(3, replicas)
	}
	for _, caller := range []struct {
		name                                               string
		requests, componentRequests, affinity, tolerations protowire.Number
	}{{"current", 5, 4, 4, 5}, {"before 1.18", 2, 2, 1, 3}} {
		t.Run(caller.name, func(t *testing.T) {
			tolerant := message{}.with(caller.tolerations, toleration)
			replicas := func(claim message, want int32) {
				t.Helper()
				f.expectEstimate(t, "MaxAvailableReplicas", west.with(2, gpus(caller.requests, "3").with(1, claim).text(3, "default")), want)
			}
			replicas(nil, 1)
			replicas(tolerant, 3)
			replicas(tolerant.with(caller.affinity, inRack2), 2)
			replicas(tolerant.entry(2, sandbox.RackLabel, []byte("rack-1")), 1)

			one, anywhere := gpus(caller.componentRequests, "1"), gpus(caller.componentRequests, "2").with(1, tolerant)
			assumed := message{}.text(1, "default").with(2, component(one, 3))
			f.expectEstimate(t, "MaxAvailableReplicas", west.with(2, gpus(caller.requests, "1")).with(3, assumed), 1)
			f.expectEstimate(t, "MaxAvailableComponentSets", west.with(2, component(one, 1)).with(2, component(anywhere, 1)), 2)
			f.expectEstimate(t, "MaxAvailableComponentSets", west.with(2, component(one, 1)).with(4, assumed), 1)
		})
	}
	slots := sandbox.Node("", "", "").Status.Allocatable.Pods().Value()
	f.expectEstimate(t, "MaxAvailableReplicas", west, int32(slots)-1)

	// Revision 10 is later than 9, and only its pods count.
	for revision, replicas := range map[string]int{"9": 1, "10": 2} {
		for _, pod := range deploy(t, f.west.Sandbox, "stuck", revision, "", replicas) {
			pods := f.west.Sandbox.Client.CoreV1().Pods("default")
			pod, err := pods.Get(t.Context(), pod.Name, metav1.GetOptions{})
			harness.Must(t, err)
			pod.Status.Conditions = []corev1.PodCondition{{
				Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable,
				LastTransitionTime: metav1.NewTime(time.Now().Add(-time.Hour)),
			}}
			_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
			harness.Must(t, err)
		}
	}
	stuck := func(kind string, threshold time.Duration) message {
		return west.with(2, message{}.text(1, "apps/v1").text(2, kind).text(3, "default").text(4, "stuck")).number(3, int64(threshold))
	}
	f.expectEstimate(t, "GetUnschedulableReplicas", stuck("Deployment", time.Minute), 2)
	f.expectEstimate(t, "GetUnschedulableReplicas", stuck("Deployment", 2*time.Hour), 0)

	for method, request := range map[string]message{
		"GetUnschedulableReplicas":  stuck("StatefulSet", 0),
		"MaxAvailableReplicas":      west.with(2, message{}.with(1, message{}.with(4, []byte{0xff}))),
		"MaxAvailableComponentSets": west.with(2, component(message{}.entry(4, "cpu", message{}.text(1, "1e-999999999")), 1)),
	} {
		if n, err := f.estimate(t, method, request); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%s of a faulty request gives %d, %v", method, n, err)
		}
	}
}
