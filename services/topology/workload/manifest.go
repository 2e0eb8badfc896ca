package workload

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubeversion "k8s.io/apimachinery/pkg/version"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// MaxManifestBytes is the size of the largest manifest.
const MaxManifestBytes = 3 << 20

// Manifest is the pods of all the workloads in a file.
type Manifest struct {
	// Gang is all the workloads as one gang. Of one that runs in stages, it has the largest. It has no
	// member only if a workload is made from an object that just a cluster has; see [Manifest.In].
	Gang *Gang
	// First identifies the first gang of the file. Its UID is made up.
	First Identity
	// Steps is the gangs in the order in which they get nodes.
	Steps []Step
	// Claims are the PersistentVolumeClaims of the file and of its workloads, which placement takes as if they existed.
	Claims []*pb.Fact
	// NotEvaluated and Warnings belong in every answer about it.
	NotEvaluated, Warnings []string
	// UnknownPriorityClasses names those that were not found. Their pods count as having priority 0.
	UnknownPriorityClasses []string

	file *manifestFile
	// inputs is nil unless it was made for a cluster.
	inputs clusterInputs
}

// manifestFile is the objects of a manifest, before any pod is made of them. It is not modified once read.
type manifestFile struct {
	name, namespace string
	texts           []string
	workloads       []workloadObject
	// others is the objects that workloads may refer to, and claims the PersistentVolumeClaims.
	others, claims []*pb.Fact
	skipped        []string
}

type workloadObject struct {
	dump.Object
	adapter *adapter
	fact    *pb.Fact
}

func (w workloadObject) namespacedName() types.NamespacedName {
	return types.NamespacedName{Namespace: w.fact.Key.Namespace, Name: w.fact.Key.Name}
}

// Text returns the same objects as JSON in UTF-8, however the file was encoded.
func (m *Manifest) Text() string { return strings.Join(m.file.texts, "\n") }

// Pod returns the first pod of the manifest's one workload.
func (m *Manifest) Pod() (Pod, error) {
	if len(m.file.workloads) > 1 || len(m.Gang.Roles) > 1 {
		return Pod{}, errors.New("it holds several pods or roles, and fit takes one; try place")
	}
	if len(m.Gang.Roles) == 0 {
		return Pod{}, ErrNeedsCluster
	}
	return m.Gang.Roles[0].Members[0].Pod, nil
}

// ErrNeedsCluster means that a workload is made from an object that is not in the manifest.
var ErrNeedsCluster = errors.New("its pods are made from an object that is not in the manifest")

// ReadManifest makes the pods that the controllers of a file's workloads would, with the
// API server's defaults. Objects that name no namespace get the given one, or "default".
// Errors name the file, the document and the field.
func ReadManifest(file string, r io.Reader, namespace string) (*Manifest, error) {
	parsed, err := ParseManifest(file, r, namespace)
	if err != nil {
		return nil, err
	}
	return parsed.withoutCluster()
}

// ManifestOf is [ReadManifest] for objects that have been read, perhaps from several files.
func ManifestOf(file string, objects []dump.Object, namespace string) (*Manifest, error) {
	parsed, err := parseObjects(file, objects, namespace)
	if err != nil {
		return nil, err
	}
	return parsed.withoutCluster()
}

// withoutCluster makes the pods of a parsed manifest, unless that takes a cluster.
func (m *Manifest) withoutCluster() (*Manifest, error) {
	made, err := m.In(nil)
	if errors.Is(err, ErrNeedsCluster) {
		return m, nil
	}
	return made, err
}

// ParseManifest is [ReadManifest] for a caller that goes on to [Manifest.In]. It makes no pods yet, and
// so leaves most errors to that.
func ParseManifest(file string, r io.Reader, namespace string) (*Manifest, error) {
	var objects []dump.Object
	for object, err := range dump.Objects(file, r, MaxManifestBytes) {
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return parseObjects(file, objects, namespace)
}

func parseObjects(file string, objects []dump.Object, namespace string) (*Manifest, error) {
	f := &manifestFile{name: file, namespace: cmp.Or(namespace, metav1.NamespaceDefault)}
	for _, object := range objects {
		f.texts = append(f.texts, string(object.JSON))
		if err := f.add(object); err != nil {
			return nil, object.Errorf("%w", err)
		}
	}
	slices.Sort(f.skipped)
	f.skipped = slices.Compact(f.skipped)
	switch {
	case len(f.workloads) == 0 && len(f.skipped) > 0:
		return nil, fmt.Errorf("%s: field kind: %s is not a %s", file, f.skippedKinds(), workloadKinds())
	case len(f.workloads) == 0:
		return nil, fmt.Errorf("%s: it holds no %s", file, workloadKinds())
	}
	return &Manifest{Gang: &Gang{}, file: f}, nil
}

// In returns the manifest as it would be on a cluster: with the gate and default levels of its namespace,
// its priority, and the PodGroups, runtimes and level aliases that it names.
func (m *Manifest) In(state *model.State) (*Manifest, error) { return m.file.expand(state) }

// workloadKinds lists the kinds that make pods, for a message.
func workloadKinds() string {
	var names []string
	for _, a := range adapters {
		if !a.passive {
			names = append(names, cmp.Or(a.title, a.gvk.Kind))
		}
	}
	return strings.Join(names[:len(names)-1], ", ") + " or " + names[len(names)-1]
}

func (f *manifestFile) skippedKinds() string {
	return strings.Join(f.skipped[:min(len(f.skipped), 5)], ", ")
}

var (
	// referredKinds are those that a workload may name, besides the kinds with an adapter.
	referredKinds = []pb.Kind{pb.Kind_KIND_NAMESPACE, pb.Kind_KIND_PRIORITY_CLASS, pb.Kind_KIND_KAI_TOPOLOGY, pb.Kind_KIND_RESOURCE_QUOTA}
	// harmlessKinds often share a file with a workload, and change no answer.
	harmlessKinds = []string{
		"ConfigMap", "Secret", "Service", "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding",
		"PodDisruptionBudget", "Ingress", "NetworkPolicy", "HorizontalPodAutoscaler", "ServiceMonitor", "PodMonitor",
	}
	// containersField matches the list of containers that every pod template has.
	containersField = regexp.MustCompile(`[{,]\s*"containers"\s*:\s*\[`)
)

func (f *manifestFile) add(object dump.Object) error {
	gk := object.GVK.GroupKind()
	if a := findAdapter(func(a *adapter) bool { return a.gvk.GroupKind() == gk }); a != nil {
		return f.addWithAdapter(a, object)
	}
	switch kind := kinds.ByGroupKind(gk); {
	case kind != nil && kind.ID == pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM:
		var claim corev1.PersistentVolumeClaim
		if err := decodeStrict(object.JSON, "", &claim); err != nil {
			return err
		}
		claim.Namespace = cmp.Or(claim.Namespace, f.namespace)
		f.claims = append(f.claims, normalize(kind.ID, &claim))
	case claimReaders[gk] != nil:
		return f.addResourceClaim(claimReaders[gk], object)
	case kind != nil && slices.Contains(referredKinds, kind.ID):
		other, err := kind.Decode(object.JSON)
		if err != nil {
			return err
		}
		if kind.Namespaced {
			other.Key.Namespace = cmp.Or(other.Key.Namespace, f.namespace)
		}
		f.others = append(f.others, other)
	case gk == groveTopologyKind:
		return f.addGroveTopology(object.JSON)
	case slices.Contains(harmlessKinds, gk.Kind):
	case containersField.Match(object.JSON): // an answer without its pods would be wrong
		return fmt.Errorf("field kind: %s (%s) has pods, and is not a %s", gk.Kind, object.GVK.GroupVersion(), workloadKinds())
	default:
		f.skipped = append(f.skipped, fmt.Sprintf("%s (%s)", gk.Kind, object.GVK.GroupVersion()))
	}
	return nil
}

// envelope is any object, with its spec and status unread.
type envelope struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            json.RawMessage   `json:"spec"`
	Status          json.RawMessage   `json:"status"`
}

func (f *manifestFile) addWithAdapter(a *adapter, object dump.Object) error {
	// A PodGroup has another version in each release of Kubernetes.
	if order := kubeversion.CompareKubeAwareVersionStrings(object.GVK.Version, a.gvk.Version); order < 0 || order > 0 && !a.passive {
		return fmt.Errorf("field apiVersion: only %s is read", a.gvk.GroupVersion())
	}
	var e envelope
	unknown, err := decode(object.JSON, "", &e)
	if err == nil && a == podAdapter { // a pod from a cluster has quantities in its status too
		err = amount.CheckJSON[corev1.Pod](object.JSON)
	}
	if err == nil && !strings.Contains(a.gvk.Group, ".") {
		err = unknownField(unknown, "")
	}
	meta := &e.Metadata
	if err != nil {
		return err
	} else if meta.Name == "" && meta.GenerateName == "" {
		return errors.New("field metadata.name is missing")
	}
	key := fact.Key{Kind: a.kind, Namespace: cmp.Or(meta.Namespace, f.namespace), Name: cmp.Or(meta.Name, fmt.Sprintf("%s%d", meta.GenerateName, len(f.workloads)+1))}
	if kind := kinds.ByID(a.kind); kind != nil && !kind.Namespaced {
		key.Namespace = ""
	}
	if len(e.Spec) == 0 {
		e.Spec = json.RawMessage("{}")
	}
	declared := &pb.Fact{
		Key: key.Proto(), Uid: string(meta.UID), Labels: meta.Labels, Annotations: meta.Annotations,
		Body: &pb.Fact_Workload{Workload: &pb.Workload{Spec: string(e.Spec)}},
	}
	if a.passive {
		f.others = append(f.others, declared)
	} else {
		f.workloads = append(f.workloads, workloadObject{object, a, declared})
	}
	return nil
}
