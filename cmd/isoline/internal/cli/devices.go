package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func deviceSettings(flags *pflag.FlagSet) setting {
	accelerators := flags.StringSlice("accelerators", nil,
		"the `NAMES` of the extended resources and DRA drivers that count as GPUs; \"default\" is those of NVIDIA, AMD, Intel, Google and AWS")
	publishCliques := flags.Bool("publish-cliques", false, "publish a HyperNode for each NVLink clique too")
	return func(s *pb.Settings) error {
		s.Accelerators, s.PublishCliques = mapped(*accelerators, strings.TrimSpace), *publishCliques
		for _, name := range s.Accelerators {
			isResource := strings.Contains(name, "/") && len(validation.IsQualifiedName(name)) == 0
			isDriver := strings.Contains(name, ".") && len(validation.IsDNS1123Subdomain(strings.ToLower(name))) == 0
			if !isResource && !isDriver && name != "default" {
				return fmt.Errorf(`--accelerators: %q is not an extended resource such as example.com/npu, a DRA driver such as npu.example.com, or "default"`, name)
			}
		}
		return nil
	}
}

func printDevices(p *page, nodes []*pb.NodeSummary) {
	if !slices.ContainsFunc(nodes, func(n *pb.NodeSummary) bool { return len(n.Devices) > 0 }) {
		p.line("No DRA driver publishes a device for these nodes.")
		return
	}
	p.row()
	p.row("NODE", "DRIVER", "DEVICE", "KIND", "STATE", "USED BY", "TAINTS")
	for _, n := range nodes {
		for _, d := range n.Devices {
			p.item("node/"+n.Name, n.Name, d.Driver, d.Name, deviceKind(d), deviceStates[d.State],
				orDash(strings.Join(mapped(d.Claims, claimUsers), ",")), orDash(strings.Join(mapped(d.Taints, fact.Taint), ",")))
		}
	}
}

var deviceStates = map[pb.DeviceState]string{
	pb.DeviceState_DEVICE_STATE_FREE:       "Free",
	pb.DeviceState_DEVICE_STATE_TAINTED:    "Tainted",
	pb.DeviceState_DEVICE_STATE_INCOMPLETE: "Incomplete",
	pb.DeviceState_DEVICE_STATE_OVERLAPPED: "Overlapped",
	pb.DeviceState_DEVICE_STATE_SHARED:     "Shared",
	pb.DeviceState_DEVICE_STATE_ALLOCATED:  "Allocated",
}

func deviceKind(d *pb.NodeDevice) string {
	switch {
	case d.Partition:
		return "part of " + cmp.Or(d.Gpu, "a GPU")
	case d.Gpu != "":
		return cmp.Or(d.Product, "GPU")
	}
	return orDash(d.Product)
}

// claimUsers names a claim's pods, or the claim itself if it has none.
func claimUsers(c *pb.DeviceClaim) string {
	users := strings.Join(mapped(c.Consumers, func(name string) string { return c.Namespace + "/" + name }), ",")
	users = cmp.Or(users, "claim "+c.Namespace+"/"+c.Name)
	if c.AdminAccess {
		users += " (admin)"
	}
	return users
}
