package workload

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// MaxManifestBytes is the size of the largest manifest.
const MaxManifestBytes = 3 << 20

// Manifest is the pods of all the workloads in a file.
type Manifest struct {
	// Gang has at least one member.
	Gang *Gang
	// Claims are the file's PersistentVolumeClaims, which placement takes as if they existed.
	Claims []*pb.Fact
	// NotEvaluated and Warnings belong in every answer about it.
	NotEvaluated, Warnings []string

	objects   []string
	workloads int
}

// Text returns the same objects as JSON in UTF-8, however the file was encoded.
func (m *Manifest) Text() string { return strings.Join(m.objects, "\n") }

// Pod returns the first pod of the manifest's one workload.
func (m *Manifest) Pod() (Pod, error) {
	if m.workloads > 1 || len(m.Gang.Roles) > 1 {
		return Pod{}, errors.New("it holds several pods or roles, and fit takes one; try place")
	}
	return m.Gang.Roles[0].Members[0].Pod, nil
}

// adapter reads one kind of workload, in one API version.
type adapter struct {
	version string
	read    func(*podMaker) error
}

var adapters = map[schema.GroupKind]adapter{
	{Group: "batch", Kind: "Job"}:                                {"v1", readJob},
	{Group: "apps", Kind: "Deployment"}:                          {"v1", readDeployment},
	{Group: "apps", Kind: "ReplicaSet"}:                          {"v1", readReplicaSet},
	{Group: "apps", Kind: "StatefulSet"}:                         {"v1", readStatefulSet},
	{Group: "jobset.x-k8s.io", Kind: "JobSet"}:                   {"v1alpha2", readJobSet},
	{Group: "leaderworkerset.x-k8s.io", Kind: "LeaderWorkerSet"}: {"v1", readLeaderWorkerSet},
	{Group: "batch.volcano.sh", Kind: "Job"}:                     {"v1alpha1", readVolcanoJob},
	podKind:                                                      {"v1", readPod},
}

const kindNames = "Pod, Job, Deployment, ReplicaSet, StatefulSet, JobSet, LeaderWorkerSet or Volcano Job"

var (
	podKind   = schema.GroupKind{Kind: "Pod"}
	claimKind = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	// ignoredKinds are the kinds that often share a file with a workload and change no answer.
	ignoredKinds = []string{"ConfigMap", "Secret", "Service", "ServiceAccount", "Role", "RoleBinding", "Namespace", "PodDisruptionBudget", "PriorityClass"}
)

// ReadManifest makes the pods that the controllers of a file's workloads would, with the
// API server's defaults. Objects that name no namespace get the given one, or "default".
// Errors name the file, the document and the field.
func ReadManifest(file string, r io.Reader, namespace string) (*Manifest, error) {
	p := &manifestParser{Manifest: &Manifest{}, namespace: cmp.Or(namespace, metav1.NamespaceDefault), names: map[fact.Key]bool{}}
	for object, err := range dump.Objects(file, r, MaxManifestBytes) {
		if err != nil {
			return nil, err
		}
		p.objects = append(p.objects, string(object.JSON))
		if err := p.read(object); err != nil {
			return nil, object.Errorf("%w", err)
		}
	}
	if err := p.finish(); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return p.Manifest, nil
}

// manifestParser holds what has been read so far.
type manifestParser struct {
	*Manifest
	namespace string
	names     map[fact.Key]bool
	// labels and rules count those of all pods.
	labels, rules int
	// bare is the Pods, which form one gang together; gangs has one for each other workload.
	bare    []*pb.Fact
	gangs   []namedGang
	skipped []string
}

type namedGang struct {
	name string
	*Gang
}

func (p *manifestParser) read(object dump.Object) error {
	gk := object.GVK.GroupKind()
	if gk == claimKind {
		var claim corev1.PersistentVolumeClaim
		if err := decodeStrict(object.JSON, "", &claim); err != nil {
			return err
		}
		claim.Namespace = cmp.Or(claim.Namespace, p.namespace)
		p.Claims = append(p.Claims, normalize(pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, &claim))
		return nil
	}
	kind, ok := adapters[gk]
	if !ok {
		if !slices.Contains(ignoredKinds, gk.Kind) {
			p.skipped = append(p.skipped, fmt.Sprintf("%s (%s)", gk.Kind, object.GVK.GroupVersion()))
		}
		return nil
	}
	if object.GVK.Version != kind.version {
		return fmt.Errorf("field apiVersion: only %s is read", gk.WithVersion(kind.version).GroupVersion())
	}
	p.workloads++
	w := &podMaker{manifestParser: p, json: object.JSON}
	if err := kind.read(w); err != nil {
		return err
	}
	if gk == podKind {
		p.bare = append(p.bare, w.pods...)
		_, err := FromPods(w.pods)
		return err
	}
	if len(w.pods) == 0 {
		return errors.New("it asks for no pods")
	}
	gang, err := FromPods(w.pods)
	if err != nil {
		return err
	}
	if w.adjust != nil {
		w.adjust(gang)
	}
	p.gangs = append(p.gangs, namedGang{w.name, gang})
	if err := gang.Check(); err != nil {
		return err
	}
	for _, role := range gang.Roles {
		if len(role.Slices) > 0 && len(role.Members)%role.Slices[0].Size != 0 {
			return fmt.Errorf("role %q: slice size %d does not divide its %d pods", role.Name, role.Slices[0].Size, len(role.Members))
		}
	}
	return nil
}

func (p *manifestParser) finish() error {
	if len(p.bare) > 0 {
		gang, err := FromPods(p.bare)
		if err != nil {
			return err
		}
		p.gangs = append(p.gangs, namedGang{"pods", gang})
		if size := p.bare[0].Annotations[SizeKey]; size != "" && size != strconv.Itoa(len(p.bare)) {
			addNote(&p.Warnings, fmt.Sprintf("isoline.dev/gang-size is %q, but the answer is for the %d in the manifest", size, len(p.bare)))
		}
	}
	slices.Sort(p.skipped)
	p.skipped = slices.Compact(p.skipped)
	skipped := strings.Join(p.skipped[:min(len(p.skipped), 5)], ", ")
	switch {
	case len(p.gangs) == 0 && skipped != "":
		return fmt.Errorf("field kind: %s is not a %s", skipped, kindNames)
	case len(p.gangs) == 0:
		return fmt.Errorf("it holds no %s", kindNames)
	case skipped != "":
		addNote(&p.Warnings, "skipped in the manifest: "+skipped)
	}
	return p.mergeGangs()
}

// mergeGangs makes one gang of those of the workloads. Levels that they all state confine it; others
// confine the workload that states them.
func (p *manifestParser) mergeGangs() error {
	p.Gang = &Gang{}
	sameLevels := !slices.ContainsFunc(p.gangs, func(other namedGang) bool { return other.Levels != p.gangs[0].Levels })
	if sameLevels {
		p.Gang.Levels = p.gangs[0].Levels
	}
	taken := map[string]bool{}
	for i, g := range p.gangs {
		if !sameLevels && !moveLevelsToRoles(g.Gang) {
			return fmt.Errorf("%s has levels both for itself and for its roles, so the other workloads must state the same levels as it does", g.name)
		}
		for _, role := range g.Roles {
			for taken[role.Name] {
				role.Name = g.name + "/" + role.Name
			}
			taken[role.Name] = true
			if role.Group == workloadGroup && i > 0 {
				role.Group = fmt.Sprintf("%s %d", workloadGroup, i+1)
			}
			p.Gang.Roles = append(p.Gang.Roles, role)
		}
	}
	return p.Gang.Check()
}

// workloadGroup is the group of all the roles of one workload.
const workloadGroup = "group"

// moveLevelsToRoles moves a gang's levels to a group of all its roles. It reports false, and
// changes nothing, if the roles have levels of their own.
func moveLevelsToRoles(g *Gang) bool {
	if g.Levels == (Levels{}) {
		return true
	}
	if slices.ContainsFunc(g.Roles, func(r Role) bool { return r.Levels != Levels{} }) {
		return false
	}
	for i := range g.Roles {
		g.Roles[i].Levels, g.Roles[i].Group = g.Levels, workloadGroup
	}
	g.Levels = Levels{}
	return true
}

// addNote adds a line to a list, unless it is there already or the list is full.
func addNote(list *[]string, line string) {
	const most = 20
	if len(*list) < most && !slices.Contains(*list, line) {
		*list = append(*list, line)
	}
}
