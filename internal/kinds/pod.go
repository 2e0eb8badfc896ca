package kinds

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	featuretypes "k8s.io/component-helpers/nodedeclaredfeatures/types"
	"k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var podPhases = map[corev1.PodPhase]pb.PodPhase{
	corev1.PodPending:   pb.PodPhase_POD_PHASE_PENDING,
	corev1.PodRunning:   pb.PodPhase_POD_PHASE_RUNNING,
	corev1.PodSucceeded: pb.PodPhase_POD_PHASE_SUCCEEDED,
	corev1.PodFailed:    pb.PodPhase_POD_PHASE_FAILED,
}

func pod(p *corev1.Pod, f *pb.Fact) {
	body := &pb.Pod{
		NodeName:          p.Spec.NodeName,
		Phase:             podPhases[p.Status.Phase],
		NominatedNodeName: p.Status.NominatedNodeName,
		SchedulingGates:   convert(p.Spec.SchedulingGates, func(g corev1.PodSchedulingGate) string { return g.Name }),
		Spec:              podSpec(p),
		DoNotDisrupt:      doNotDisrupt(p),
	}
	if p.Status.Phase == corev1.PodRunning { // so it comes with the phase, and is no change of its own
		body.StartTime = timestamp(p.Status.StartTime)
	}
	body.ResourceClaimStatuses = convert(p.Status.ResourceClaimStatuses, podResourceClaimStatus)
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodReady {
			body.Ready = c.Status == corev1.ConditionTrue
		}
		if c.Type != corev1.PodScheduled || c.Status != corev1.ConditionFalse {
			continue
		}
		body.SchedulerError = c.Reason == corev1.PodReasonSchedulerError
		if c.Reason == corev1.PodReasonUnschedulable {
			// A pod that was gated keeps that condition's time, which some versions leave out.
			body.UnschedulableTime = cmp.Or(timestamp(&c.LastTransitionTime), f.CreateTime)
		}
	}
	f.Annotations = annotations(p, workloadapi.PodAnnotations...)
	f.Body = &pb.Fact_Pod{Pod: body}
}

func podSpec(p *corev1.Pod) *pb.PodSpec {
	// A pod that is not running has no resources in its status, so this gives its spec.
	withResizes := resource.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true}
	spec := &pb.PodSpec{
		SchedulerName:     fact.Text(p.Spec.SchedulerName),
		Priority:          ptr.Deref(p.Spec.Priority, 0),
		PriorityClassName: p.Spec.PriorityClassName,
		NeverPreempts:     neverPreempts(p.Spec.PreemptionPolicy),
		Requests:          amounts(resource.PodRequests(p, withResizes), amount.Max),
		Limits:            amounts(resource.PodLimits(p, withResizes), amount.Max),
		NodeSelector:      p.Spec.NodeSelector,
		Tolerations:       convert(p.Spec.Tolerations, toleration),
		HostPorts:         hostPorts(&p.Spec),
		ResourceClaims:    convert(p.Spec.ResourceClaims, func(c corev1.PodResourceClaim) string { return c.Name }),
	}
	spec.ActiveDeadlineSeconds = ptr.Deref(p.Spec.ActiveDeadlineSeconds, 0)
	if group := p.Spec.SchedulingGroup; group != nil {
		spec.PodGroup = fact.Text(ptr.Deref(group.PodGroupName, ""))
	}
	spec.SharesGpu = slices.ContainsFunc(workloadapi.GPUShareAnnotations, func(key string) bool { return p.Annotations[key] != "" })
	spec.ResourceClaimSources = convert(p.Spec.ResourceClaims, podResourceClaim)
	affinity := ptr.Deref(p.Spec.Affinity, corev1.Affinity{})
	if a := affinity.NodeAffinity; a != nil {
		spec.NodeAffinity = nodeSelector(a.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	if a := affinity.PodAffinity; a != nil {
		spec.PodAffinity = convert(a.RequiredDuringSchedulingIgnoredDuringExecution, podAffinityTerm)
	}
	if a := affinity.PodAntiAffinity; a != nil {
		spec.PodAntiAffinity = convert(a.RequiredDuringSchedulingIgnoredDuringExecution, podAffinityTerm)
	}
	for _, c := range p.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule {
			spec.Spread = append(spec.Spread, spreadConstraint(c))
		}
	}
	for i := range p.Spec.Volumes {
		if volume := podVolume(&p.Spec.Volumes[i]); volume != nil {
			spec.Volumes = append(spec.Volumes, volume)
		}
	}
	info := &featuretypes.PodInfo{Spec: &p.Spec}
	for _, feature := range features.AllFeatures {
		if feature.InferForScheduling(info) {
			spec.RequiredFeatures = append(spec.RequiredFeatures, feature.Name())
		}
	}
	slices.Sort(spec.RequiredFeatures)
	return spec
}

func hostPorts(spec *corev1.PodSpec) []*pb.HostPort {
	var ports []*pb.HostPort
	add := func(c *corev1.Container) {
		for _, p := range c.Ports {
			if p.HostPort <= 0 {
				continue
			}
			port := &pb.HostPort{Protocol: string(cmp.Or(p.Protocol, corev1.ProtocolTCP)), Port: p.HostPort}
			if p.HostIP != "0.0.0.0" {
				port.Ip = fact.Text(p.HostIP)
			}
			ports = append(ports, port)
		}
	}
	for i := range spec.InitContainers {
		if c := &spec.InitContainers[i]; ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			add(c)
		}
	}
	for i := range spec.Containers {
		add(&spec.Containers[i])
	}
	return ports
}

func podAffinityTerm(t corev1.PodAffinityTerm) *pb.PodAffinityTerm {
	return &pb.PodAffinityTerm{
		Selector:          labelSelector(t.LabelSelector),
		Namespaces:        t.Namespaces,
		NamespaceSelector: labelSelector(t.NamespaceSelector),
		TopologyKey:       t.TopologyKey,
		MatchLabelKeys:    t.MatchLabelKeys,
		MismatchLabelKeys: t.MismatchLabelKeys,
	}
}

func spreadConstraint(c corev1.TopologySpreadConstraint) *pb.SpreadConstraint {
	return &pb.SpreadConstraint{
		Selector:           labelSelector(c.LabelSelector),
		MatchLabelKeys:     c.MatchLabelKeys,
		TopologyKey:        fact.Text(c.TopologyKey),
		MaxSkew:            c.MaxSkew,
		MinDomains:         ptr.Deref(c.MinDomains, 0),
		IgnoreNodeAffinity: ptr.Deref(c.NodeAffinityPolicy, "") == corev1.NodeInclusionPolicyIgnore,
		HonorTaints:        ptr.Deref(c.NodeTaintsPolicy, "") == corev1.NodeInclusionPolicyHonor,
	}
}

// podVolume returns nil for a volume that any node can provide.
func podVolume(v *corev1.Volume) *pb.PodVolume {
	disk := func(readOnly bool, attachment *pb.DriverVolume, ids ...string) *pb.PodVolume {
		return &pb.PodVolume{Name: v.Name, Source: &pb.PodVolume_Disk{
			Disk: &pb.InlineDisk{Ids: convert(ids, fact.Text), ReadOnly: readOnly, Attachment: attachment},
		}}
	}
	attachment := driverVolume(&corev1.PersistentVolumeSource{
		AWSElasticBlockStore: v.AWSElasticBlockStore, GCEPersistentDisk: v.GCEPersistentDisk,
		AzureDisk: v.AzureDisk, VsphereVolume: v.VsphereVolume, PortworxVolume: v.PortworxVolume,
	})
	switch {
	case v.PersistentVolumeClaim != nil:
		return &pb.PodVolume{Name: v.Name, Source: &pb.PodVolume_Claim{Claim: fact.Text(v.PersistentVolumeClaim.ClaimName)}}
	case v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil:
		template := v.Ephemeral.VolumeClaimTemplate
		return &pb.PodVolume{Name: v.Name, Source: &pb.PodVolume_Ephemeral{Ephemeral: claimSpec(template.Annotations, &template.Spec)}}
	case v.GCEPersistentDisk != nil:
		return disk(v.GCEPersistentDisk.ReadOnly, attachment, "gce:"+v.GCEPersistentDisk.PDName)
	case v.AWSElasticBlockStore != nil: // not even readers can share one
		return disk(false, attachment, "ebs:"+v.AWSElasticBlockStore.VolumeID)
	case v.ISCSI != nil:
		return disk(v.ISCSI.ReadOnly, nil, "iscsi:"+v.ISCSI.IQN)
	case v.RBD != nil:
		return disk(v.RBD.ReadOnly, nil, convert(v.RBD.CephMonitors, func(monitor string) string {
			return "rbd:" + monitor + "/" + cmp.Or(v.RBD.RBDPool, "rbd") + "/" + v.RBD.RBDImage
		})...)
	case v.Cinder != nil:
		return disk(false, &pb.DriverVolume{Driver: cinderDriver, Handle: fact.Text(v.Cinder.VolumeID)})
	case attachment != nil:
		return disk(false, attachment)
	}
	return nil
}

// namespace keeps the metadata alone: pod affinity reads its labels, and gangs its default levels.
func namespace(n *corev1.Namespace, f *pb.Fact) { f.Annotations = annotations(n, "isoline.dev/") }
