package history

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/store"
)

type deviceID struct{ driver, pool, name string }

// Node returns a node as a subject, with each ResourceSlice while it had devices for that node alone,
// and each ResourceClaim while it had one of those devices.
func Node(ctx context.Context, log *store.Log, name string) (*Subject, error) {
	s, devices := newSubject(fact.Key{Kind: pb.Kind_KIND_NODE, Name: name}), sets.New[deviceID]()
	err := s.gather(ctx, log, pb.Kind_KIND_RESOURCE_SLICE, "", name, func(f *pb.Fact, during store.Range) {
		slice := f.GetResourceSlice()
		local := slice.GetNodes().GetName() == name
		for _, d := range slice.GetDevices() {
			if device := (model.Device{Device: d, Slice: slice}); device.Reach().GetName() == name {
				devices.Insert(deviceID{slice.Driver, slice.Pool, d.Name})
				local = true
			}
		}
		if local {
			s.add(fact.KeyOf(f), during)
		}
	})
	if err != nil || len(devices) == 0 {
		return s, err
	}
	// The allocation of such a device names the node.
	return s, s.gather(ctx, log, pb.Kind_KIND_RESOURCE_CLAIM, store.AllNamespaces, name, func(f *pb.Fact, during store.Range) {
		if slices.ContainsFunc(f.GetResourceClaim().GetAllocation().GetDevices(), func(d *pb.AllocatedDevice) bool {
			return devices.Has(deviceID{d.Driver, d.Pool, d.Device})
		}) {
			s.add(fact.KeyOf(f), during)
		}
	})
}

// addClaims adds a pod's claims, for as long as one version of it lasted. A claim that was made
// from a template is the pod's own, and so belongs from its creation.
func (s *Subject) addClaims(pod *pb.Fact, during store.Range) {
	for _, source := range pod.GetPod().GetSpec().GetResourceClaimSources() {
		name, _ := model.ResourceClaimName(pod.GetPod(), source)
		key := fact.Key{Kind: pb.Kind_KIND_RESOURCE_CLAIM, Namespace: pod.Key.Namespace, Name: name}
		if source.GetTemplate() == "" {
			s.add(key, during)
		} else if name != "" {
			s.add(key, always)
		}
	}
}
