package filters

import (
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var (
	reasonAttachLimit   = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_ATTACH_LIMIT, Text: "driver %s can attach no more volumes"}
	reasonDriverMissing = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_DRIVER_MISSING, Text: "CSI driver %s is not installed"}
)

// nodeVolumeLimits applies what a CSINode says of each driver: how many volumes it can
// attach, and whether it is installed at all.
type nodeVolumeLimits struct{}

func (nodeVolumeLimits) Needs() []pb.Kind {
	return []pb.Kind{
		pb.Kind_KIND_PERSISTENT_VOLUME, pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, pb.Kind_KIND_STORAGE_CLASS,
		pb.Kind_KIND_CSI_NODE, pb.Kind_KIND_CSI_DRIVER, pb.Kind_KIND_VOLUME_ATTACHMENT,
	}
}

func (nodeVolumeLimits) PreFilter(c *framework.CycleState) framework.Rule {
	r := resolverFor(c)
	if r == nil {
		return nil
	}
	counter := &attachCounter{resolver: r, nodes: map[uint32]*nodeAttachments{}}
	return func(list []framework.Constraint, pod *workload.Pod) []framework.Constraint {
		all := counter.attachmentsOf(pod, true)
		if len(all) == 0 {
			return list
		}
		for _, a := range all {
			if required := (requiredDriver{r.state, a.driver}); r.driver(a.driver).GetPreventPodSchedulingIfMissing() && !slices.Contains(list, framework.Constraint(required)) {
				list = append(list, required)
			}
		}
		if private := slices.DeleteFunc(slices.Clone(all), func(a attachment) bool { return a.handle != "" }); len(private) > 0 {
			list = append(list, &privateAttachmentsBound{attachments{counter, private}})
		}
		return append(list, &attachments{counter, all})
	}
}

// attachment is a volume that counts against a driver's limit on a node. Without a handle
// it is one that no other pod shares.
type attachment struct{ driver, handle string }

// attachCounter keeps the attachments of each node that a question has asked about.
type attachCounter struct {
	resolver *claimResolver
	nodes    map[uint32]*nodeAttachments
}

// nodeAttachments covers the drivers that have a limit on the node.
type nodeAttachments struct {
	free  map[string]int
	users map[attachment]int
}

// attachmentsOf leaves out the volumes that no driver counts. A claim with no volume counts
// under its class's provisioner. Placing is set for the question's own pods.
func (c *attachCounter) attachmentsOf(pod *workload.Pod, placing bool) (list []attachment) {
	add := func(a attachment) {
		if a.driver != "" && (a.handle == "" || !slices.Contains(list, a)) {
			list = append(list, a)
		}
	}
	for _, disk := range disksOf(pod.Spec) {
		add(attachment{disk.Attachment.GetDriver(), disk.Attachment.GetHandle()})
	}
	for _, claim := range c.resolver.claimsOf(pod) {
		if pv := claim.volume.GetPersistentVolume(); pv != nil {
			add(attachment{pv.Attachment.GetDriver(), pv.Attachment.GetHandle()})
		} else if claim.body != nil {
			a := attachment{driver: c.resolver.class(claim.body.GetStorageClass()).GetProvisioner()}
			if !placing || !c.resolver.private(&claim) {
				a.handle = "claim " + claim.key
			}
			add(a)
		}
	}
	return list
}

func csiNode(state *model.State, node *framework.NodeInfo) *pb.CSINode {
	return state.Get(fact.Key{Kind: pb.Kind_KIND_CSI_NODE, Name: node.Name}).GetCsiNode()
}

// on returns nil for a node with no limit.
func (c *attachCounter) on(node *framework.NodeInfo) *nodeAttachments {
	n, read := c.nodes[node.ID]
	if read {
		return n
	}
	r := c.resolver
	limits := csiNode(r.state, node).GetAttachLimits()
	if len(limits) == 0 {
		c.nodes[node.ID] = nil
		return nil
	}
	n = &nodeAttachments{map[string]int{}, map[attachment]int{}}
	c.nodes[node.ID] = n
	for driver, limit := range limits {
		n.free[driver] = int(limit)
	}
	for pod := range r.snapshot.PodsOn(node) {
		n.use(c.attachmentsOf(&pod.Pod, false), +1)
	}
	// A volume stays attached for a while after its last pod has gone.
	for f := range r.state.Lookup(model.AttachmentsByNode, node.Name) {
		body := f.GetVolumeAttachment()
		volume := r.volume(body.VolumeName).GetPersistentVolume().GetAttachment()
		if _, limited := n.free[body.Driver]; limited && volume != nil && n.users[attachment{body.Driver, volume.Handle}] == 0 {
			n.free[body.Driver]--
		}
	}
	return n
}

// use counts one more user of each volume, or one fewer.
func (n *nodeAttachments) use(list []attachment, sign int) {
	if n == nil {
		return
	}
	for _, a := range list {
		if _, limited := n.free[a.driver]; !limited {
			continue
		}
		before := n.users[a]
		n.users[a] += sign
		if a.handle == "" || before == 0 || n.users[a] == 0 {
			n.free[a.driver] -= sign
		}
	}
}

// added returns how many volumes of a driver a pod would add to the node.
func (n *nodeAttachments) added(list []attachment, driver string) (count int) {
	for _, a := range list {
		if a.driver == driver && (a.handle == "" || n.users[a] == 0) {
			count++
		}
	}
	return count
}

// attachments is the constraint of one pod's volumes.
type attachments struct {
	counter *attachCounter
	list    []attachment
}

func (a *attachments) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	n, ok := a.counter.on(node), true
	if n == nil {
		return true
	}
	for _, each := range a.list {
		if free, limited := n.free[each.driver]; limited && n.added(a.list, each.driver) > max(free, 0) {
			ok = causes.Add(reasonAttachLimit.For(each.driver))
		}
	}
	return ok
}

func (a *attachments) Reserve(node *framework.NodeInfo)   { a.counter.on(node).use(a.list, +1) }
func (a *attachments) Unreserve(node *framework.NodeInfo) { a.counter.on(node).use(a.list, -1) }

func (a *attachments) Signature() framework.Signature {
	key := "attachments"
	for _, each := range a.list {
		key = joinKey(key, each.driver, each.handle)
	}
	return framework.Signature{Key: key, PerPod: true}
}

func (a *attachments) WaitsFor() []framework.Event {
	return append(kindEvents(nodeVolumeLimits{}.Needs()...), volumesFreed)
}

// privateAttachmentsBound tells the search how many pods a node can attach new volumes
// for. It refuses nothing itself.
type privateAttachmentsBound struct{ private attachments }

func (*privateAttachmentsBound) Check(*framework.NodeInfo, *framework.Causes) bool { return true }
func (*privateAttachmentsBound) WaitsFor() []framework.Event                       { return nil }

func (p *privateAttachmentsBound) Signature() framework.Signature {
	return framework.Signature{Key: "bound " + p.private.Signature().Key}
}

func (p *privateAttachmentsBound) MaxPods(node *framework.NodeInfo, limit int) int {
	if n := p.private.counter.on(node); n != nil {
		for _, a := range p.private.list {
			if free, limited := n.free[a.driver]; limited {
				limit = min(limit, max(free, 0)/n.added(p.private.list, a.driver))
			}
		}
	}
	return limit
}

// requiredDriver is the constraint of a driver that sets preventPodSchedulingIfMissing.
type requiredDriver struct {
	state *model.State
	name  string
}

func (d requiredDriver) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	return slices.Contains(csiNode(d.state, node).GetDrivers(), d.name) || causes.Add(reasonDriverMissing.For(d.name))
}

func (d requiredDriver) Signature() framework.Signature {
	return framework.Signature{Key: "driver " + d.name}
}

func (requiredDriver) WaitsFor() []framework.Event { return kindEvents(nodeVolumeLimits{}.Needs()...) }
