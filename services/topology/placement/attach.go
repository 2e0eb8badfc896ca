package placement

import (
	"iter"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// attachment is a volume that counts against a driver's limit on a node. Without
// a handle it is one that no other pod shares.
type attachment struct{ driver, handle string }

// attached is the volumes on a node, of the drivers that have a limit there.
type attached struct {
	free  map[string]int
	users map[attachment]int
}

func (b *board) residentsOn(s *slot) iter.Seq[*resident] {
	return b.residents(b.state.Lookup(model.PodsByNode, s.Name), b.guestsOn[s.ID])
}

func (b *board) attached(s *slot) *attached {
	h := b.holdings(s)
	if h.attached != nil {
		return h.attached
	}
	a := &attached{}
	h.attached = a
	limits := b.state.Get(fact.Key{Kind: pb.Kind_KIND_CSI_NODE, Name: s.Name}).GetCsiNode().GetAttachLimits()
	if len(limits) == 0 {
		return a
	}
	a.free, a.users = map[string]int{}, map[attachment]int{}
	for driver, limit := range limits {
		a.free[driver] = int(limit)
	}
	for r := range b.residentsOn(s) {
		for _, volume := range r.Spec.GetVolumes() {
			a.use(b.storage.attachmentOf(volume, b.storage.sourceOf(&r.Pod, volume)), +1)
		}
	}
	// A volume stays attached for a while after its last pod has gone.
	for f := range b.state.Lookup(model.AttachmentsByNode, s.Name) {
		body := f.GetVolumeAttachment()
		volume := b.storage.volume(body.VolumeName).GetPersistentVolume().GetAttachment()
		if _, limited := a.free[body.Driver]; limited && volume != nil && a.users[attachment{body.Driver, volume.Handle}] == 0 {
			a.free[body.Driver]--
		}
	}
	return a
}

// use counts one more user of a volume, or one fewer.
func (a *attached) use(at attachment, sign int) {
	if _, limited := a.free[at.driver]; !limited {
		return
	}
	before := a.users[at]
	a.users[at] += sign
	if at.handle == "" || before == 0 || a.users[at] == 0 {
		a.free[at.driver] -= sign
	}
}

func (b *board) checkAttachments(d *demand, s *slot, v *verdict) bool {
	for _, at := range d.attachments {
		a := b.attached(s)
		free, limited := a.free[at.driver]
		if !limited {
			continue
		}
		added := 0
		for _, other := range d.attachments {
			if other.driver == at.driver && (other.handle == "" || a.users[other] == 0) {
				added++
			}
		}
		if added > max(free, 0) && v.fail(pb.CauseType_CAUSE_TYPE_ATTACH_LIMIT, at.driver) {
			return false
		}
	}
	return true
}

func (b *board) attach(d *demand, s *slot) {
	for _, at := range d.attachments {
		a := b.attached(s)
		a.use(at, +1)
		b.undo = append(b.undo, func() { a.use(at, -1) })
	}
}

// attachmentOf returns the zero value for a volume that no driver counts. A claim
// without a volume counts under its class's provisioner.
func (st *storage) attachmentOf(volume *pb.PodVolume, src source) attachment {
	if disk := volume.GetDisk(); disk != nil {
		return attachment{disk.Attachment.GetDriver(), disk.Attachment.GetHandle()}
	}
	if src.body == nil {
		return attachment{}
	}
	if pv := src.volume.GetPersistentVolume(); pv != nil {
		return attachment{pv.Attachment.GetDriver(), pv.Attachment.GetHandle()}
	}
	return attachment{st.class(src.body.GetStorageClass()).GetProvisioner(), "claim " + src.key}
}
