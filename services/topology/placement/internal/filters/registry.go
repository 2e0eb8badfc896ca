// Package filters has the rules about where pods can run, one file for each filter. The
// files are named after the plugins of kube-scheduler that they mirror.
package filters

import "github.com/isoline-project/isoline/services/topology/placement/internal/framework"

// All is every filter. The search checks them in this order, so cheap ones come first.
var All = []framework.Filter{
	nodeName{},
	nodeAffinity{},
	nodeUnschedulable{},
	taintToleration{},
	nodeReady{},
	nodeDeclaredFeatures{},
	gpuSharing{},
	nodePorts{},
	volumeRestrictions{},
	volumeBinding{},
	volumeZone{},
	nodeVolumeLimits{},
	podAntiAffinity{},
	podAffinity{},
	podTopologySpread{},
	dynamicResources{},
}
