package filters

import (
	"cmp"
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"

	corev1 "k8s.io/api/core/v1"
)

var (
	reasonClaimInUse = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_CLAIM_IN_USE, Text: "claim %s is taken by another pod or node"}
	reasonDiskInUse  = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_DISK_IN_USE, Text: "disk %s is in use"}
)

// volumeRestrictions limits how pods share claims and inline disks. Unlike kube-scheduler,
// it keeps the pods of a ReadWriteOnce claim on one node: elsewhere they would bind, and
// then wait for ever for the volume to attach.
type volumeRestrictions struct{}

func (volumeRestrictions) Needs() []pb.Kind {
	return []pb.Kind{pb.Kind_KIND_PERSISTENT_VOLUME, pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM}
}

func (volumeRestrictions) PreFilter(c *framework.CycleState) framework.Rule {
	r := resolverFor(c)
	if r == nil {
		return nil
	}
	usedDisks := newNodeUsage(c.Snapshot, disksOf)
	return func(list []framework.Constraint, pod *workload.Pod) []framework.Constraint {
		if disks := disksOf(pod.Spec); len(disks) > 0 {
			list = append(list, &inlineDisks{usedDisks, disks})
		}
		for _, claim := range r.claimsOf(pod) {
			onePod := hasMode(claim.body.GetAccessModes(), corev1.ReadWriteOncePod)
			exclusive := onePod || claim.usable && c.Strict && attachesToOneNode(&claim)
			if !claim.usable || !exclusive || r.private(&claim) {
				continue
			}
			if c.Repeated || r.sharedInGang(&claim) {
				list = append(list, &exclusiveClaim{key: claim.key, onePod: onePod})
			}
			if nodes := r.nodesOfUsers(claim.key); nodes != nil {
				if onePod {
					nodes.Clear()
				}
				list = append(list, &framework.NodeRestriction{Cause: reasonClaimInUse.For(claim.key), Nodes: nodes, PerPod: true, Requeuer: usersWatch{claim.watch()}})
			}
		}
		return list
	}
}

// attachesToOneNode goes by the volume's access modes too, as the attach controller does.
func attachesToOneNode(claim *podClaim) bool {
	shared := func(modes []string) bool {
		return hasMode(modes, corev1.ReadWriteMany) || hasMode(modes, corev1.ReadOnlyMany)
	}
	return !shared(claim.body.AccessModes) && !shared(claim.volume.GetPersistentVolume().GetAccessModes())
}

// usersWatch also waits for the pods that use a claim to come or leave, which they also do
// with their nodes.
type usersWatch struct{ claim claimWatch }

func (w usersWatch) WaitsFor() []framework.Event {
	return append(w.claim.WaitsFor(), usersChanged(w.claim.key), framework.Event{Kind: pb.Kind_KIND_NODE})
}

func usersChanged(key string) framework.Event { return podEvent("users of claim", key) }

func (volumeRestrictions) PodEvents(before, after *framework.PodInfo) (events []framework.Event) {
	if before != nil && !left(before, after) {
		return nil
	}
	pod := cmp.Or(before, after)
	for _, key := range (claimIndex{}).Values(&pod.Pod) {
		events = append(events, usersChanged(key))
	}
	return append(events, diskEvents(disksOf(pod.Spec))...)
}

// exclusiveClaim keeps the gang's own users of a claim together, or down to one.
type exclusiveClaim struct {
	key    string
	onePod bool
	// users counts the reserved pods, the first of which went to node.
	users int
	node  uint32
}

func (c *exclusiveClaim) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	return c.users == 0 || !c.onePod && node.ID == c.node || causes.Add(reasonClaimInUse.For(c.key))
}

func (c *exclusiveClaim) Reserve(node *framework.NodeInfo) {
	if c.users++; c.users == 1 {
		c.node = node.ID
	}
}

func (c *exclusiveClaim) Unreserve(*framework.NodeInfo) { c.users-- }
func (c *exclusiveClaim) SameNode() bool                { return true }

func (c *exclusiveClaim) Signature() framework.Signature {
	return framework.Signature{Key: c.key, PerPod: true}
}

func (c *exclusiveClaim) WaitsFor() []framework.Event {
	return []framework.Event{{Kind: pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, Subject: c.key}, {Kind: pb.Kind_KIND_PERSISTENT_VOLUME}}
}

func disksOf(spec *pb.PodSpec) (disks []*pb.InlineDisk) {
	for _, volume := range spec.GetVolumes() {
		if disk := volume.GetDisk(); disk != nil {
			disks = append(disks, disk)
		}
	}
	return disks
}

func diskEvents(disks []*pb.InlineDisk) (events []framework.Event) {
	for _, disk := range disks {
		for _, id := range disk.Ids {
			events = append(events, podEvent("freed disk", id))
		}
	}
	return events
}

// inlineDisks lets two pods on a node share a disk only if both only read it.
type inlineDisks struct {
	used   *nodeUsage[*pb.InlineDisk]
	wanted []*pb.InlineDisk
}

func (d *inlineDisks) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	ok := true
	for _, want := range d.wanted {
		for _, id := range want.Ids {
			if slices.ContainsFunc(d.used.on(node), func(have *pb.InlineDisk) bool {
				return (!have.ReadOnly || !want.ReadOnly) && slices.Contains(have.Ids, id)
			}) {
				ok = causes.Add(reasonDiskInUse.For(id))
			}
		}
	}
	return ok
}

func (d *inlineDisks) Signature() framework.Signature {
	key := "disks"
	for _, disk := range d.wanted {
		key = joinKey(key, contentKey(disk))
	}
	return framework.Signature{Key: key, PerPod: true}
}

func (d *inlineDisks) Reserve(node *framework.NodeInfo)   { d.used.push(node, d.wanted) }
func (d *inlineDisks) Unreserve(node *framework.NodeInfo) { d.used.pop(node, d.wanted) }
func (d *inlineDisks) WaitsFor() []framework.Event        { return diskEvents(d.wanted) }
