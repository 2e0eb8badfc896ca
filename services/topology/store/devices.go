package store

import (
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// These are what the SQL views read of devices. Each follows from one fact, and the views join them.
type (
	settingsSummary struct {
		Accelerators []string `json:"accelerators,omitempty"`
	}
	sliceSummary struct {
		Driver     string          `json:"driver"`
		Pool       string          `json:"pool"`
		Generation int64           `json:"generation"`
		Devices    []deviceSummary `json:"devices,omitempty"`
	}
	deviceSummary struct {
		Name       string            `json:"name"`
		Node       string            `json:"node,omitempty"`
		Attributes map[string]string `json:"attributes"`
		Capacity   map[string]string `json:"capacity"`
		Role       string            `json:"role,omitempty"`
		NamedAsGPU bool              `json:"named_as_gpu"`
		GPUIDs     []string          `json:"gpu_ids,omitempty"`
		Tainted    bool              `json:"tainted,omitempty"`
	}
	// taintRuleSummary leaves out the parts that select all devices.
	taintRuleSummary struct {
		Driver *string `json:"driver,omitempty"`
		Pool   *string `json:"pool,omitempty"`
		Device *string `json:"device,omitempty"`
	}
	claimSummary struct {
		Devices   []allocationSummary `json:"devices,omitempty"`
		Consumers []string            `json:"consumers,omitempty"`
	}
	allocationSummary struct {
		Driver      string `json:"driver"`
		Pool        string `json:"pool"`
		Device      string `json:"device"`
		AdminAccess bool   `json:"admin_access"`
	}
)

var gpuRoles = map[model.GPURole]string{model.WholeGPU: "whole", model.PassthroughGPU: "passthrough", model.GPUPartition: "partition"}

func summarizeSlice(slice *pb.ResourceSlice) sliceSummary {
	s := sliceSummary{Driver: slice.GetDriver(), Pool: slice.GetPool(), Generation: slice.GetPoolGeneration()}
	for _, d := range slice.GetDevices() {
		kind, device := model.KindOf(s.Driver, d), model.Device{Device: d, Slice: slice}
		s.Devices = append(s.Devices, deviceSummary{
			Name: d.Name, Node: device.Reach().GetName(), Attributes: fact.DeviceAttributes(d), Capacity: fact.DeviceCapacity(d),
			Role: gpuRoles[kind.Role], NamedAsGPU: kind.NamedAsGPU, GPUIDs: model.GPUIdentifiers(s.Driver, d, kind.Role),
			Tainted: slices.ContainsFunc(d.Taints, model.Repels),
		})
	}
	return s
}

func summarizeClaim(claim *pb.ResourceClaim) (s claimSummary) {
	for _, d := range claim.GetAllocation().GetDevices() {
		s.Devices = append(s.Devices, allocationSummary{d.Driver, d.Pool, d.Device, d.AdminAccess})
	}
	for _, consumer := range claim.GetReservedFor() {
		s.Consumers = append(s.Consumers, fact.Consumer(consumer))
	}
	return s
}
