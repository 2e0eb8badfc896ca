package dump

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/textfile"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// MaxBytes is the largest dump that is read.
const MaxBytes = 512 << 20

// Cluster collects the facts of one cluster from any number of dumps. The zero
// value is ready for use.
type Cluster struct {
	// Visit, if set, is shown every object, whatever its kind.
	Visit func(Object) error

	facts map[fact.Key]located
	// lists has the last page of each list, or its first if the last has not been read.
	lists map[listID]*page
	// clusterInfo names a file that came from kubectl cluster-info dump.
	clusterInfo string
	// oddNode is the warning about the first node whose name is not valid. Its pods probably spell it otherwise.
	oddNode string
	// otherVersions has a warning for each kind that was skipped because of its version.
	otherVersions sets.Set[string]
}

type located struct {
	fact  *pb.Fact
	where string
}

// Read adds the objects in a dump, and skips kinds that Isoline does not
// read. An object may be repeated only if it gives the same fact.
func (c *Cluster) Read(file string, r io.Reader) error {
	if c.facts == nil {
		c.facts, c.lists, c.otherVersions = map[fact.Key]located{}, map[listID]*page{}, sets.New[string]()
	}
	data, err := textfile.Read(r, MaxBytes)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	data, hadLogs := withoutLogs(data)
	if hadLogs {
		c.clusterInfo = file
	}
	return eachIn(file, data, MaxBytes, c.add)
}

func (c *Cluster) add(object Object) error {
	if c.Visit != nil {
		if err := c.Visit(object); err != nil {
			return err
		}
	}
	kind := kinds.ByGroupKind(object.GVK.GroupKind())
	switch {
	case kind == nil:
		return checkUnknownKind(object)
	case kind.ID == pb.Kind_KIND_VOLCANO_CONFIG && !strings.HasSuffix(object.Name, "-controller-configmap"): // Volcano's chart puts the release name first
		return nil
	case object.GVK.Version != kind.GVK.Version && isAbsentAtOtherVersions(kind):
		c.otherVersions.Insert(fmt.Sprintf("each %s of %s is skipped, since only %s is read", kind.GVK.Kind, object.GVK.GroupVersion(), kind.GVK.GroupVersion()))
		return nil
	}
	f, err := normalize(kind, object)
	if err != nil {
		return err
	}
	key := fact.KeyOf(f)
	if first, ok := c.facts[key]; ok && !fact.Same(first.fact, f) {
		return object.Errorf("differs from the object of the same name at %s", first.where)
	}
	c.facts[key] = located{f, object.Where}
	if key.Kind == pb.Kind_KIND_NODE && c.oddNode == "" {
		c.oddNode = object.NameWarning()
	}
	if p := object.page; p != nil && (c.lists[p.listID] == nil || !p.more) {
		c.lists[p.listID] = p
	}
	return nil
}

// Warnings says why the dumps may not show the cluster as it is.
func (c *Cluster) Warnings() (warnings []string) {
	for _, p := range c.lists {
		if p.more {
			warnings = append(warnings, p.where+" has a continue token, so it is only one page of a list and objects are missing; save it with kubectl get, which reads every page")
		}
	}
	slices.Sort(warnings)
	warnings = append(warnings, sets.List(c.otherVersions)...)
	if c.clusterInfo != "" {
		warnings = append(warnings, c.clusterInfo+" is from kubectl cluster-info dump, which has no volumes or devices, and the pods of all namespaces only with -A")
	}
	if c.oddNode != "" {
		warnings = append(warnings, c.oddNode)
	}
	if len(c.facts) == 0 {
		warnings = append(warnings, "the dump has no node, nor any other object that Isoline reads")
	}
	return warnings
}

// Facts returns what has been read, in key order.
func (c *Cluster) Facts() []*pb.Fact {
	facts := make([]*pb.Fact, 0, len(c.facts))
	for _, key := range slices.SortedFunc(maps.Keys(c.facts), fact.Key.Compare) {
		facts = append(facts, c.facts[key].fact)
	}
	return facts
}

// severalVersions is the kinds that supported clusters serve at different versions.
var severalVersions = []pb.Kind{pb.Kind_KIND_DEVICE_TAINT_RULE, pb.Kind_KIND_KUBERNETES_POD_GROUP, pb.Kind_KIND_KUEUE_TOPOLOGY}

// isAbsentAtOtherVersions reports whether a watcher goes on without a kind that its cluster serves only at
// another version. That is so for the owners of pods, and for devices before Kubernetes 1.34.
func isAbsentAtOtherVersions(kind *kinds.Kind) bool {
	return !slices.Contains(severalVersions, kind.ID) && (kind.GVK.Group == resourcev1.GroupName || slices.Contains(kinds.Owners, kind))
}

// normalize makes an object's fact as a watcher would. An object or owner reference without a UID gets a stable one.
func normalize(kind *kinds.Kind, object Object) (*pb.Fact, error) {
	switch {
	case object.GVK.Version == kind.GVK.Version:
	case slices.Contains(severalVersions, kind.ID):
		if err := kind.CheckSpecJSON(object.JSON); err != nil {
			return nil, object.Errorf("%w", err)
		}
	default:
		return nil, object.Errorf("field apiVersion: only %s is read", kind.GVK.GroupVersion())
	}
	if object.Name == "" {
		return nil, object.Errorf("field metadata.name is missing")
	}
	f, err := kind.Decode(object.JSON)
	if badTime, ok := errors.AsType[*time.ParseError](err); ok {
		return nil, object.Errorf("the time %.64q is not in RFC 3339, such as 2026-01-02T03:04:05Z", badTime.Value)
	} else if err != nil {
		return nil, object.Errorf("%w", err)
	}
	if kind.Namespaced && f.Key.Namespace == "" {
		f.Key.Namespace = metav1.NamespaceDefault
	}
	if f.Uid == "" {
		f.Uid = syntheticUID(kind.GVK.GroupKind(), f.Key.Namespace, f.Key.Name)
	}
	for _, owner := range f.Owners {
		if owner.Uid == "" {
			owner.Uid = syntheticUID(schema.FromAPIVersionAndKind(owner.ApiVersion, owner.Kind).GroupKind(), f.Key.Namespace, owner.Name)
		}
	}
	return f, nil
}

// checkUnknownKind refuses an object of a kind that Isoline does not read, if skipping it would hide a mistake.
func checkUnknownKind(object Object) error {
	if object.GVK == (schema.GroupVersionKind{Version: "v1", Kind: "Status"}) {
		var status metav1.Status
		if json.Unmarshal(object.JSON, &status) == nil && status.Status == metav1.StatusFailure {
			return fmt.Errorf("%s: it holds no objects, but an error from the API server: %.500s", object.Where, status.Message)
		}
	}
	return cmp.Or(checkGroup(object), checkSpelling(object), checkKindName(object))
}

// checkKindName refuses a kind that not even a CRD could have.
func checkKindName(object Object) error {
	if len(validation.IsDNS1035Label(strings.ToLower(object.GVK.Kind))) == 0 {
		return nil
	}
	return object.Errorf("field kind: a kind has at most 63 characters, which are ASCII letters, digits and hyphens")
}

// checkGroup refuses a kind that Isoline reads, if it is under the wrong one of Kubernetes' own groups, as a Job of v1 is.
// A CRD's group has a dot, and may use any kind's name.
func checkGroup(object Object) error {
	var meant []string
	for _, kind := range kinds.All {
		if kind.GVK.Kind == object.GVK.Kind {
			meant = append(meant, kind.GVK.GroupVersion().String())
		}
	}
	if len(meant) == 0 || strings.Contains(object.GVK.Group, ".") {
		return nil
	}
	return object.Errorf("field apiVersion: %s has no such kind; is %s meant?", object.GVK.GroupVersion(), strings.Join(meant, " or "))
}

// checkSpelling refuses a kind that is nearly one of those that Isoline reads.
func checkSpelling(object Object) error {
	const longest = 64
	name, tolerance := strings.ToLower(object.GVK.Kind), 1
	if !strings.Contains(object.GVK.Group, ".") { // the few kinds of such a group are far apart
		tolerance = 2
	}
	var meant string
	for _, kind := range kinds.All {
		if kind.GVK.Group != object.GVK.Group || len(name) > longest {
			continue
		}
		if distance := levenshtein.ComputeDistance(name, strings.ToLower(kind.GVK.Kind)); distance <= tolerance {
			meant, tolerance = kind.GVK.Kind, distance-1
		}
	}
	if meant == "" {
		return nil
	}
	return object.Errorf("field kind: there is no such kind; is %s meant?", meant)
}

// syntheticUID tells hand-written objects apart. An object and a reference to it get the same one.
func syntheticUID(gk schema.GroupKind, namespace, name string) string {
	if kind := kinds.ByGroupKind(gk); kind != nil && !kind.Namespaced {
		namespace = ""
	}
	sum := sha256.Sum256([]byte(gk.String() + "/" + namespace + "/" + name))
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}
