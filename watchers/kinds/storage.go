package kinds

import (
	corev1 "k8s.io/api/core/v1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var storageKinds = []*Kind{
	{pb.Kind_KIND_PERSISTENT_VOLUME, corev1.SchemeGroupVersion.WithKind("PersistentVolume"), "persistentvolumes", clusterWide, builtIn, read(persistentVolume)},
}

func persistentVolume(pv *corev1.PersistentVolume, f *pb.Fact) {
	body := &pb.PersistentVolume{
		StorageClass:  pv.Spec.StorageClassName,
		CapacityBytes: pv.Spec.Capacity.Storage().Value(),
		Phase:         string(pv.Status.Phase),
	}
	if pv.Spec.NodeAffinity != nil {
		body.NodeAffinity = nodeSelector(pv.Spec.NodeAffinity.Required)
	}
	if claim := pv.Spec.ClaimRef; claim != nil {
		body.Claim = &pb.ClaimReference{Namespace: claim.Namespace, Name: claim.Name, Uid: string(claim.UID)}
	}
	f.Body = &pb.Fact_PersistentVolume{PersistentVolume: body}
}
