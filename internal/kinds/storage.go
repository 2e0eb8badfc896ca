package kinds

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var storageKinds = []*Kind{
	{pb.Kind_KIND_NAMESPACE, corev1.SchemeGroupVersion.WithKind("Namespace"), "namespaces", clusterWide, builtIn, read(namespace)},
	{pb.Kind_KIND_PERSISTENT_VOLUME, corev1.SchemeGroupVersion.WithKind("PersistentVolume"), "persistentvolumes", clusterWide, builtIn, read(persistentVolume)},
	{pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), "persistentvolumeclaims", namespaced, builtIn, read(persistentVolumeClaim)},
	{pb.Kind_KIND_STORAGE_CLASS, storagev1.SchemeGroupVersion.WithKind("StorageClass"), "storageclasses", clusterWide, builtIn, read(storageClass)},
	{pb.Kind_KIND_CSI_NODE, storagev1.SchemeGroupVersion.WithKind("CSINode"), "csinodes", clusterWide, builtIn, read(csiNode)},
	{pb.Kind_KIND_CSI_DRIVER, storagev1.SchemeGroupVersion.WithKind("CSIDriver"), "csidrivers", clusterWide, builtIn, read(csiDriver)},
	{pb.Kind_KIND_CSI_STORAGE_CAPACITY, storagev1.SchemeGroupVersion.WithKind("CSIStorageCapacity"), "csistoragecapacities", namespaced, builtIn, read(csiStorageCapacity)},
	{pb.Kind_KIND_VOLUME_ATTACHMENT, storagev1.SchemeGroupVersion.WithKind("VolumeAttachment"), "volumeattachments", clusterWide, builtIn, read(volumeAttachment)},
}

// The CSI drivers that took the place of built-in volume plugins.
const (
	ebsDriver      = "ebs.csi.aws.com"
	gceDriver      = "pd.csi.storage.gke.io"
	azureDriver    = "disk.csi.azure.com"
	cinderDriver   = "cinder.csi.openstack.org"
	vsphereDriver  = "csi.vsphere.vmware.com"
	portworxDriver = "pxd.portworx.com"
)

var provisioners = map[string]string{
	"kubernetes.io/no-provisioner":  "",
	"kubernetes.io/aws-ebs":         ebsDriver,
	"kubernetes.io/gce-pd":          gceDriver,
	"kubernetes.io/azure-disk":      azureDriver,
	"kubernetes.io/cinder":          cinderDriver,
	"kubernetes.io/vsphere-volume":  vsphereDriver,
	"kubernetes.io/portworx-volume": portworxDriver,
}

func persistentVolume(pv *corev1.PersistentVolume, f *pb.Fact) {
	body := &pb.PersistentVolume{
		StorageClass:    *className(pv.Annotations, &pv.Spec.StorageClassName),
		CapacityBytes:   capacityBytes(pv.Spec.Capacity.Storage()),
		Phase:           fact.Text(string(pv.Status.Phase)),
		AccessModes:     accessModes(pv.Spec.AccessModes),
		Block:           ptr.Deref(pv.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock,
		AttributesClass: ptr.Deref(pv.Spec.VolumeAttributesClassName, ""),
		Attachment:      driverVolume(&pv.Spec.PersistentVolumeSource),
	}
	if pv.Spec.NodeAffinity != nil {
		body.NodeAffinity = nodeSelector(pv.Spec.NodeAffinity.Required)
	}
	if claim := pv.Spec.ClaimRef; claim != nil {
		body.Claim = &pb.ClaimReference{Namespace: fact.Text(claim.Namespace), Name: fact.Text(claim.Name), Uid: fact.Text(string(claim.UID))}
	}
	f.Body = &pb.Fact_PersistentVolume{PersistentVolume: body}
}

func capacityBytes(q *resource.Quantity) int64 { return min(amount.Of(*q, 0), amount.MaxCapacity) }

func driverVolume(s *corev1.PersistentVolumeSource) *pb.DriverVolume {
	var driver, handle string
	switch {
	case s.CSI != nil:
		driver, handle = s.CSI.Driver, s.CSI.VolumeHandle
	case s.AWSElasticBlockStore != nil:
		driver, handle = ebsDriver, s.AWSElasticBlockStore.VolumeID
	case s.GCEPersistentDisk != nil:
		driver, handle = gceDriver, s.GCEPersistentDisk.PDName
	case s.AzureDisk != nil:
		driver, handle = azureDriver, s.AzureDisk.DataDiskURI
	case s.Cinder != nil:
		driver, handle = cinderDriver, s.Cinder.VolumeID
	case s.VsphereVolume != nil:
		driver, handle = vsphereDriver, s.VsphereVolume.VolumePath
	case s.PortworxVolume != nil:
		driver, handle = portworxDriver, s.PortworxVolume.VolumeID
	default:
		return nil
	}
	return &pb.DriverVolume{Driver: driver, Handle: fact.Text(handle)}
}

func persistentVolumeClaim(c *corev1.PersistentVolumeClaim, f *pb.Fact) {
	body := claimSpec(c.Annotations, &c.Spec)
	_, completed := c.Annotations["pv.kubernetes.io/bind-completed"]
	body.Bound = completed && c.Spec.VolumeName != ""
	body.Lost = c.Status.Phase == corev1.ClaimLost
	body.SelectedNode = fact.Text(c.Annotations["volume.kubernetes.io/selected-node"])
	f.Body = &pb.Fact_PersistentVolumeClaim{PersistentVolumeClaim: body}
}

func claimSpec(annotations map[string]string, spec *corev1.PersistentVolumeClaimSpec) *pb.PersistentVolumeClaim {
	return &pb.PersistentVolumeClaim{
		StorageClass:    className(annotations, spec.StorageClassName),
		RequestBytes:    amount.Of(*spec.Resources.Requests.Storage(), 0),
		AccessModes:     accessModes(spec.AccessModes),
		Block:           ptr.Deref(spec.VolumeMode, "") == corev1.PersistentVolumeBlock,
		AttributesClass: ptr.Deref(spec.VolumeAttributesClassName, ""),
		Selector:        labelSelector(spec.Selector),
		VolumeName:      fact.Text(spec.VolumeName),
	}
}

// className lets the beta annotation win over the field, as Kubernetes does.
func className(annotations map[string]string, field *string) *string {
	if name, ok := annotations[corev1.BetaStorageClassAnnotation]; ok {
		return new(fact.Text(name))
	}
	return field
}

func accessModes(modes []corev1.PersistentVolumeAccessMode) []string {
	return convert(modes, func(m corev1.PersistentVolumeAccessMode) string { return string(m) })
}

func storageClass(c *storagev1.StorageClass, f *pb.Fact) {
	body := &pb.StorageClass{
		Provisioner:          c.Provisioner,
		WaitForFirstConsumer: ptr.Deref(c.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer,
		IsDefault: c.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
			c.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true",
	}
	if driver, ok := provisioners[c.Provisioner]; ok {
		body.Provisioner = driver
	}
	if len(c.AllowedTopologies) > 0 {
		body.AllowedTopologies = &pb.NodeSelector{Terms: convert(c.AllowedTopologies, func(t corev1.TopologySelectorTerm) *pb.NodeSelectorTerm {
			return &pb.NodeSelectorTerm{MatchExpressions: convert(t.MatchLabelExpressions, func(r corev1.TopologySelectorLabelRequirement) *pb.Requirement {
				return &pb.Requirement{Key: r.Key, Operator: string(corev1.NodeSelectorOpIn), Values: convert(r.Values, fact.Text)}
			})}
		})}
	}
	f.Body = &pb.Fact_StorageClass{StorageClass: body}
}

func csiNode(n *storagev1.CSINode, f *pb.Fact) {
	body := &pb.CSINode{AttachLimits: map[string]int32{}}
	for _, driver := range n.Spec.Drivers {
		body.Drivers = append(body.Drivers, driver.Name)
		if driver.Allocatable != nil && driver.Allocatable.Count != nil {
			body.AttachLimits[driver.Name] = *driver.Allocatable.Count
		}
	}
	slices.Sort(body.Drivers)
	f.Body = &pb.Fact_CsiNode{CsiNode: body}
}

func csiDriver(d *storagev1.CSIDriver, f *pb.Fact) {
	f.Body = &pb.Fact_CsiDriver{CsiDriver: &pb.CSIDriver{
		StorageCapacity:               ptr.Deref(d.Spec.StorageCapacity, false),
		PreventPodSchedulingIfMissing: ptr.Deref(d.Spec.PreventPodSchedulingIfMissing, false),
	}}
}

func csiStorageCapacity(c *storagev1.CSIStorageCapacity, f *pb.Fact) {
	bytes := func(q *resource.Quantity) *int64 {
		if q == nil {
			return nil
		}
		return new(capacityBytes(q))
	}
	f.Body = &pb.Fact_CsiStorageCapacity{CsiStorageCapacity: &pb.CSIStorageCapacity{
		StorageClass:       c.StorageClassName,
		NodeTopology:       labelSelector(c.NodeTopology),
		CapacityBytes:      bytes(c.Capacity),
		MaximumVolumeBytes: bytes(c.MaximumVolumeSize),
	}}
}

func volumeAttachment(a *storagev1.VolumeAttachment, f *pb.Fact) {
	f.Body = &pb.Fact_VolumeAttachment{VolumeAttachment: &pb.VolumeAttachment{
		Driver:     a.Spec.Attacher,
		NodeName:   a.Spec.NodeName,
		VolumeName: ptr.Deref(a.Spec.Source.PersistentVolumeName, ""),
	}}
}
