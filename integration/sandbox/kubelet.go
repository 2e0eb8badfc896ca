package sandbox

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	coordination "k8s.io/client-go/applyconfigurations/coordination/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
)

const (
	// heartbeatInterval is well within the 50 s after which the controller manager gives a node up.
	heartbeatInterval = 15 * time.Second
	podInterval       = 100 * time.Millisecond
)

// StartKubelet stands in for the kubelets of all nodes until the sandbox stops. It renews
// their leases, marks bound pods Running and Ready, and finishes the deletion of pods. It
// runs no containers and admits every pod. A node or pod condition that a test sets to
// False stays so. See also [Sandbox.KeepUnready] and [Sandbox.CompletePods].
func (s *Sandbox) StartKubelet() error {
	user, err := s.identity(controlPlaneUser, s.Address(), superusers)
	if err != nil {
		return err
	}
	user.Config.ContentType = runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(user.Config)
	if err != nil {
		return err
	}
	// What fails in one pass is still to do in the next, so errors are dropped.
	k := kubelet{client, s.keptUnready}
	pods := cache.NewSharedInformer(cache.NewListWatchFromClient(client.CoreV1().RESTClient(),
		"pods", metav1.NamespaceAll, fields.OneTermNotEqualSelector("spec.nodeName", "")), &corev1.Pod{}, 0)
	s.background.Go(func() { pods.RunWithContext(s.lifetime) })
	s.background.Go(func() {
		wait.UntilWithContext(s.lifetime, func(ctx context.Context) {
			var due []*corev1.Pod
			for _, item := range pods.GetStore().List() {
				if pod, ok := item.(*corev1.Pod); ok && (terminating(pod) || pod.Status.Phase == corev1.PodPending || k.becomesReady(pod)) {
					due = append(due, pod)
				}
			}
			_ = inParallel(due, func(pod *corev1.Pod) error { return k.advance(ctx, pod) })
		}, podInterval)
	})
	s.background.Go(func() {
		wait.UntilWithContext(s.lifetime, func(ctx context.Context) {
			if nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"}); err == nil {
				_ = inParallel(nodes.Items, func(node corev1.Node) error { return k.heartbeat(ctx, &node) })
			}
		}, heartbeatInterval)
	})
	return nil
}

// KeepUnready has the kubelet start the pods that match, but not mark them Ready, as if their
// readiness probe failed. A later call replaces match, and nil lets every such pod become Ready.
func (s *Sandbox) KeepUnready(match func(*corev1.Pod) bool) { s.unready.Store(&match) }

func (s *Sandbox) keptUnready(pod *corev1.Pod) bool {
	match := s.unready.Load()
	return match != nil && *match != nil && (*match)(pod)
}

// CompletePods ends pods as if their containers had exited with 0.
func (s *Sandbox) CompletePods(ctx context.Context, pods ...corev1.Pod) error {
	return s.endPods(ctx, pods, corev1.PodSucceeded, corev1.ContainerStateTerminated{Reason: "Completed"})
}

// FailPods ends pods as if their containers had exited with 1, and were not restarted.
func (s *Sandbox) FailPods(ctx context.Context, pods ...corev1.Pod) error {
	return s.endPods(ctx, pods, corev1.PodFailed, corev1.ContainerStateTerminated{Reason: "Error", ExitCode: 1})
}

func (s *Sandbox) endPods(ctx context.Context, pods []corev1.Pod, phase corev1.PodPhase, exit corev1.ContainerStateTerminated) error {
	exit.FinishedAt = metav1.Now()
	return inParallel(pods, func(given corev1.Pod) error {
		client := s.Client.CoreV1().Pods(given.Namespace)
		return retry.RetryOnConflict(retry.DefaultRetry, func() error {
			pod, err := client.Get(ctx, given.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			pod.Status.Phase = phase
			setReady(pod, false, "PodCompleted")
			for i := range pod.Status.ContainerStatuses {
				pod.Status.ContainerStatuses[i].State = corev1.ContainerState{Terminated: &exit}
			}
			_, err = client.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
			return err
		})
	})
}

// reasonKeptUnready tells the conditions of [Sandbox.KeepUnready] from those that a test sets.
const reasonKeptUnready = "KeptUnready"

func setReady(pod *corev1.Pod, ready bool, reason string) {
	status := corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}
	for i, c := range pod.Status.Conditions {
		if c.Type == corev1.ContainersReady || c.Type == corev1.PodReady {
			pod.Status.Conditions[i] = corev1.PodCondition{Type: c.Type, Status: status, Reason: reason, LastTransitionTime: metav1.Now()}
		}
	}
	for i := range pod.Status.ContainerStatuses {
		pod.Status.ContainerStatuses[i].Ready = ready
	}
}

type kubelet struct {
	client      kubernetes.Interface
	keptUnready func(*corev1.Pod) bool
}

func (k kubelet) becomesReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == reasonKeptUnready }) && !k.keptUnready(pod)
}

// terminating is false once only finalizers keep the pod.
func terminating(pod *corev1.Pod) bool {
	return pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds > 0
}

func (k kubelet) advance(ctx context.Context, pod *corev1.Pod) (err error) {
	pods := k.client.CoreV1().Pods(pod.Namespace)
	pod = pod.DeepCopy()
	if terminating(pod) {
		// The Job controller keeps its finalizer on a pod until the pod has ended.
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			pod.Status.Phase = corev1.PodFailed
			if _, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
				return err
			}
		}
		now := metav1.NewDeleteOptions(0)
		now.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
		return pods.Delete(ctx, pod.Name, *now)
	}
	if pod.Status.Phase == corev1.PodPending {
		k.start(pod)
	} else {
		setReady(pod, true, "")
	}
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func (k kubelet) start(pod *corev1.Pod) {
	now := metav1.Now()
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		if !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }) {
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
		}
	}
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
	if k.keptUnready(pod) {
		setReady(pod, false, reasonKeptUnready)
	}
}

func (k kubelet) heartbeat(ctx context.Context, node *corev1.Node) error {
	lease := coordination.Lease(node.Name, corev1.NamespaceNodeLease).
		WithSpec(coordination.LeaseSpec().WithHolderIdentity(node.Name).WithRenewTime(metav1.NowMicro()))
	if _, err := k.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Apply(ctx, lease, metav1.ApplyOptions{FieldManager: "kubelet"}); err != nil {
		return err
	}
	// Conditions are missing on a bare node, and Unknown after the machine has slept.
	changed := false
	for _, want := range healthy() {
		switch i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == want.Type }); {
		case i < 0:
			node.Status.Conditions, changed = append(node.Status.Conditions, want), true
		case node.Status.Conditions[i].Status == corev1.ConditionUnknown:
			node.Status.Conditions[i], changed = want, true
		}
	}
	if !changed {
		return nil
	}
	_, err := k.client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	return err
}
