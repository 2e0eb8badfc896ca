package sandbox

import "slices"

// WithDRA adds the scheduler, the claim controller, and every feature of dynamic resource allocation
// that this version of Kubernetes has but leaves off.
func (o Options) WithDRA() Options {
	o.Scheduler, o.Controllers = true, append(slices.Clip(o.Controllers), "resourceclaim-controller")
	o.FeatureGates = append(slices.Clip(o.FeatureGates),
		"DRAPartitionableDevices", "DRAConsumableCapacity", "DRADeviceTaints", "DRAExtendedResource", "DRADeviceBindingConditions")
	o.APIServerFlags = append(slices.Clip(o.APIServerFlags), "--runtime-config=resource.k8s.io/v1alpha3=true")
	return o
}
