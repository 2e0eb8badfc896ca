// Package manifest reads the workloads that users have into a gang. It makes the
// pods that their controllers would, with the API server's defaults.
package manifest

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
	"github.com/isoline-project/isoline/services/topology/placement"
)

// MaxBytes is the size of the largest manifest.
const MaxBytes = 3 << 20

// Manifest is the pods of all the workloads in a file.
type Manifest struct {
	// Gang has at least one member.
	Gang *placement.Gang
	// Claims are the file's PersistentVolumeClaims, for [placement.Cluster].
	Claims []*pb.Fact
	// NotEvaluated and Warnings belong in every answer about it.
	NotEvaluated, Warnings []string

	objects []string
	owners  int
}

// Text returns the same objects as JSON in UTF-8, however the file was encoded.
func (m *Manifest) Text() string { return strings.Join(m.objects, "\n") }

// Pod returns the first pod of the manifest's one workload.
func (m *Manifest) Pod() (placement.Pod, error) {
	if m.owners > 1 || len(m.Gang.Roles) > 1 {
		return placement.Pod{}, errors.New("it holds several pods or roles, and fit takes one; try place")
	}
	return m.Gang.Roles[0].Members[0].Pod, nil
}

type workloadKind struct {
	version string
	read    func(*workload) error
}

var workloadKinds = map[schema.GroupKind]workloadKind{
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
	// bystanders are the kinds that often share a file with a workload and change no answer.
	bystanders = []string{"ConfigMap", "Secret", "Service", "ServiceAccount", "Role", "RoleBinding", "Namespace", "PodDisruptionBudget"}
)

// Read reads a manifest, whose name in errors is file. Objects that name no
// namespace get the given one, or "default". Errors name the document and the field.
func Read(file string, r io.Reader, namespace string) (*Manifest, error) {
	p := &parser{Manifest: &Manifest{}, namespace: cmp.Or(namespace, metav1.NamespaceDefault), names: map[fact.Key]bool{}}
	for object, err := range dump.Objects(file, r, MaxBytes) {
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

// parser holds what has been read so far.
type parser struct {
	*Manifest
	namespace string
	names     map[fact.Key]bool
	// labels and rules count those of all pods.
	labels, rules int
	// bare is the Pods, which form one part of the gang; parts has one for each other workload.
	bare    []*pb.Fact
	parts   []part
	skipped []string
}

type part struct {
	name string
	*placement.Gang
}

func (p *parser) read(object dump.Object) error {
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
	kind, ok := workloadKinds[gk]
	if !ok {
		if !slices.Contains(bystanders, gk.Kind) {
			p.skipped = append(p.skipped, fmt.Sprintf("%s (%s)", gk.Kind, object.GVK.GroupVersion()))
		}
		return nil
	}
	if object.GVK.Version != kind.version {
		return fmt.Errorf("field apiVersion: only %s is read", gk.WithVersion(kind.version).GroupVersion())
	}
	p.owners++
	w := &workload{parser: p, json: object.JSON}
	if err := kind.read(w); err != nil {
		return err
	}
	if gk == podKind {
		p.bare = append(p.bare, w.pods...)
		_, err := placement.Read(w.pods)
		return err
	}
	if len(w.pods) == 0 {
		return errors.New("it asks for no pods")
	}
	gang, err := placement.Read(w.pods)
	if err != nil {
		return err
	}
	if w.adjust != nil {
		w.adjust(gang)
	}
	p.parts = append(p.parts, part{w.name, gang})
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

func (p *parser) finish() error {
	if len(p.bare) > 0 {
		gang, err := placement.Read(p.bare)
		if err != nil {
			return err
		}
		p.parts = append(p.parts, part{"pods", gang})
		if size := p.bare[0].Annotations["isoline.dev/gang-size"]; size != "" && size != strconv.Itoa(len(p.bare)) {
			remark(&p.Warnings, fmt.Sprintf("isoline.dev/gang-size is %q, but the answer is for the %d in the manifest", size, len(p.bare)))
		}
	}
	slices.Sort(p.skipped)
	p.skipped = slices.Compact(p.skipped)
	skipped := strings.Join(p.skipped[:min(len(p.skipped), 5)], ", ")
	switch {
	case len(p.parts) == 0 && skipped != "":
		return fmt.Errorf("field kind: %s is not a %s", skipped, kindNames)
	case len(p.parts) == 0:
		return fmt.Errorf("it holds no %s", kindNames)
	case skipped != "":
		remark(&p.Warnings, "passed over in the manifest: "+skipped)
	}
	return p.join()
}

// join makes one gang of the parts. Levels that they all state confine it; others
// confine the part that states them.
func (p *parser) join() error {
	p.Gang = &placement.Gang{}
	alike := !slices.ContainsFunc(p.parts, func(other part) bool { return other.Levels != p.parts[0].Levels })
	if alike {
		p.Gang.Levels = p.parts[0].Levels
	}
	taken := map[string]bool{}
	for i, part := range p.parts {
		if !alike && !lower(part.Gang) {
			return fmt.Errorf("%s has levels both for itself and for its roles, so the other workloads must state the same levels as it does", part.name)
		}
		for _, role := range part.Roles {
			for taken[role.Name] {
				role.Name = part.name + "/" + role.Name
			}
			taken[role.Name] = true
			if role.Group == wholePart && i > 0 {
				role.Group = fmt.Sprintf("%s %d", wholePart, i+1)
			}
			p.Gang.Roles = append(p.Gang.Roles, role)
		}
	}
	return p.Gang.Check()
}

// wholePart is the group of all the roles of one workload.
const wholePart = "group"

// lower moves a gang's levels to a group of all its roles. It reports false, and
// changes nothing, if the roles have levels of their own.
func lower(g *placement.Gang) bool {
	if g.Levels == (placement.Levels{}) {
		return true
	}
	if slices.ContainsFunc(g.Roles, func(r placement.Role) bool { return r.Levels != placement.Levels{} }) {
		return false
	}
	for i := range g.Roles {
		g.Roles[i].Levels, g.Roles[i].Group = g.Levels, wholePart
	}
	g.Levels = placement.Levels{}
	return true
}

func remark(list *[]string, line string) {
	const most = 20
	if len(*list) < most && !slices.Contains(*list, line) {
		*list = append(*list, line)
	}
}
