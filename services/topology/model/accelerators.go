package model

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/amount"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// vendors has the extended resources under which each vendor's device plugin advertises the GPUs that its DRA driver
// publishes. The SQL views have a copy, in the table default_accelerators.
var vendors = [...]struct {
	driver    string
	resources []string
}{
	{"gpu.nvidia.com", []string{"nvidia.com/gpu"}},
	{"gpu.amd.com", []string{"amd.com/gpu"}},
	{"gpu.intel.com", []string{"gpu.intel.com/i915", "gpu.intel.com/xe"}},
	{"gaudi.intel.com", []string{"habana.ai/gaudi"}},
	{"tpu.google.com", []string{"google.com/tpu"}},
	{"neuron.aws.com", []string{neuronResource}},
}

// DefaultAccelerators returns the extended resources and DRA drivers that count as GPUs unless
// the settings name others.
func DefaultAccelerators() (names []string) {
	for _, v := range vendors {
		names = append(append(names, v.resources...), v.driver)
	}
	return names
}

const neuronResource = "aws.amazon.com/neuron"

// neuronAliases are the other resources under which Neuron's device plugin hands out the same chips.
var neuronAliases = [...]string{"aws.amazon.com/neuroncore", "aws.amazon.com/neurondevice"}

// Accelerators says which extended resources and devices count as GPUs.
type Accelerators struct {
	resources []string
	drivers   sets.Set[string]
	// anyDriver also counts the devices of other drivers that are named or typed as GPUs.
	anyDriver bool
}

var defaultAccelerators = newAccelerators(nil)

func newAccelerators(names []string) *Accelerators {
	a := &Accelerators{drivers: sets.New[string](), anyDriver: len(names) == 0 || slices.Contains(names, "default")}
	if a.anyDriver {
		names = append(DefaultAccelerators(), names...)
	}
	for _, name := range sets.List(sets.New(names...)) {
		if isExtended(name) {
			a.resources = append(a.resources, name)
		} else {
			a.drivers.Insert(name)
		}
	}
	return a
}

// Accelerators returns those of the cluster's settings.
func (s *State) Accelerators() *Accelerators { return cmp.Or(s.gpus.accelerators, defaultAccelerators) }

// Resources returns the extended resources that count as GPUs, sorted. The result must not be modified.
func (a *Accelerators) Resources() []string { return a.resources }

// Count counts the GPUs among a node's or a pod's resources. A negative amount counts as none.
func (a *Accelerators) Count(resources map[string]int64) (gpus uint32) {
	for _, resource := range a.resources {
		gpus = addGPUs(gpus, resources[resource])
	}
	return gpus
}

// advertised counts the GPUs that a node's device plugins have, and those that are free.
func (a *Accelerators) advertised(n *Node) (all, free uint32) {
	allocatable := n.Fact.GetNode().GetAllocatable()
	for _, resource := range a.resources {
		total, left := allocatable[resource], n.Free[resource]
		if resource == neuronResource && total > 0 {
			for _, alias := range neuronAliases {
				if units := allocatable[alias]; units > 0 {
					taken := amount.Times(units-max(n.Free[alias], 0), total)
					left = amount.Add(left, -(amount.Add(taken, units-1) / units))
				}
			}
		}
		all, free = addGPUs(all, total), addGPUs(free, left)
	}
	return all, free
}

// ofKnownVendors counts a node's GPUs that are of a known vendor. Each vendor has those that it advertises or
// those that it publishes, whichever are more.
func (a *Accelerators) ofKnownVendors(n *Node, published *publishedGPUs) (gpus uint32) {
	for i, v := range vendors {
		var advertised uint32
		for _, resource := range v.resources {
			if slices.Contains(a.resources, resource) {
				advertised = addGPUs(advertised, n.Fact.GetNode().GetAllocatable()[resource])
			}
		}
		gpus = addGPUs(gpus, int64(max(advertised, published.byVendor[i])))
	}
	return gpus
}

func (a *Accelerators) counts(driver string, kind DeviceKind) bool {
	return kind.Role != NoGPU && (a.drivers.Has(driver) || a.anyDriver && kind.NamedAsGPU)
}

// GPURole is what a device is, if its driver's devices count as GPUs.
type GPURole uint8

const (
	// NoGPU is a device such as a NIC or an IMEX channel.
	NoGPU GPURole = iota
	// WholeGPU is one GPU.
	WholeGPU
	// PassthroughGPU is one GPU as a virtual machine gets it. Its driver may publish it as a WholeGPU too.
	PassthroughGPU
	// GPUPartition is a part of a GPU, such as a MIG device.
	GPUPartition
)

// DeviceKind is what a device's name and attributes say about it, whatever the settings.
type DeviceKind struct {
	Role GPURole
	// NamedAsGPU is true if it can be told for a GPU, or a part of one, without knowing its driver.
	NamedAsGPU bool
}

var (
	gpuName       = regexp.MustCompile(`^gpu-?\d+$`)
	partitionName = regexp.MustCompile(`^(gpu-?\d+)-(?:mig|part)`)
)

// KindOf sorts a device by the conventions of the vendors' drivers.
func KindOf(driver string, d *pb.Device) DeviceKind {
	kind := StringAttribute(driver, d, "type")
	switch {
	case kind == "channel" || kind == "daemon" || kind == "nic" || StringAttribute(driver, d, "resourceType") == "neuron_node":
		return DeviceKind{}
	case kind == "mig" || partitionName.MatchString(d.Name):
		return DeviceKind{GPUPartition, true}
	case kind == "amdgpu-partition" || kind == "vf":
		return DeviceKind{Role: GPUPartition}
	case kind == "vfio":
		return DeviceKind{Role: PassthroughGPU}
	}
	return DeviceKind{WholeGPU, kind == "gpu" || gpuName.MatchString(d.Name)}
}

// GPUIdentifiers returns what identifies, within its pool, the GPU that a device is or is a part
// of. The first names that GPU. A partition that does not give away its GPU has none.
func GPUIdentifiers(driver string, d *pb.Device, role GPURole) []string {
	address := cmp.Or(StringAttribute(driver, d, "resource.kubernetes.io/pciBusID"), StringAttribute(driver, d, "pciAddr"))
	var ids []string
	switch {
	case role == WholeGPU:
		ids = []string{d.Name, StringAttribute(driver, d, "uuid"), address}
	case role == PassthroughGPU:
		ids = []string{cmp.Or(address, d.Name)}
	case role == GPUPartition && StringAttribute(driver, d, "type") != "vf": // a virtual function's address is its own
		if parts := partitionName.FindStringSubmatch(d.Name); parts != nil {
			ids = parts[1:]
		}
		ids = append(ids, StringAttribute(driver, d, "parentUUID"), address)
	}
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" })
}

// StringAttribute returns an attribute of a driver's device, or "". A name with no domain is in the driver's.
func StringAttribute(driver string, d *pb.Device, name string) string {
	for _, a := range d.Attributes {
		if domain, found := strings.CutSuffix(a.Name, name); found && (domain == "" || strings.TrimSuffix(domain, "/") == driver) {
			return a.GetStringValue()
		}
	}
	return ""
}
