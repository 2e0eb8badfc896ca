package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// plan is what an adapter has read in one object.
type plan struct {
	pods []*plannedPod
	// minimum, if positive, is how many pods start the gang. The others are optional.
	minimum int
	// roleMinimums says how many pods of some roles the gang needs. The others of those roles are optional.
	roleMinimums map[string]int
	layoutOptions
	// exclusiveGangs is set if each of the object's gangs keeps the others out of its domains.
	exclusiveGangs bool
	// exclusiveKeys is as in [Gang].
	exclusiveKeys []string
	// hasScheduling is set for a Job with spec.scheduling.
	hasScheduling bool
	// adjust, if set, applies what the object says in fields rather than annotations. It is
	// called for each gang that the object's pods are in.
	adjust func(*Gang) error
	// claims is the PersistentVolumeClaims that are created with the pods.
	claims []*pb.Fact

	// notEvaluated names the fields that bear on placement and are not evaluated.
	notEvaluated []string
	// manifestNotEvaluated names those that matter only for a manifest, since live pods show their
	// effect. An example is what admission will add to the pods.
	manifestNotEvaluated []string
	// unknownClasses is the PriorityClasses that the pods name, and that were not found.
	unknownClasses []string
}

// plannedPod is a pod that a controller will make.
type plannedPod struct {
	*pb.Fact
	// after is set if the pod is created only once another of its gang has been released. It
	// ends the sentence "these pods are created once ...".
	after string
	// completed is the roles, in order, whose pods have ended by the time that it is created.
	completed []string
	// likePrevious is set if it differs from the pod before it only in its name and index, and so is in the same gang.
	likePrevious bool
}

// podMaker turns one object into the pods that its controller would make.
type podMaker struct {
	*plan
	*limits
	objects *Objects
	// object has the metadata, and its spec as JSON.
	object *pb.Fact
	// ref is the owner reference of the pods.
	ref []*pb.Owner
	// sharesName is set if another workload of the manifest has the same name.
	sharesName bool

	// gang and live are set on a cluster: the gang that is being read, and its pods, oldest first.
	// An adapter may then leave out the pods of other gangs.
	gang Identity
	live []*pb.Fact
}

// limits counts what has been made, as a small manifest can grow into a great deal.
type limits struct {
	// names has those of the pods, by namespace.
	names                   map[string]sets.Set[string]
	podCount, labels, rules int
}

const (
	maxLabels   = 1_000_000
	maxAllRules = 100_000
)

func newLimits() *limits { return &limits{names: map[string]sets.Set[string]{}} }

// plannedID stands for the hashes and UIDs that controllers put in labels. No object that exists has it.
const plannedID = "planned"

func (w *podMaker) name() string { return w.object.Key.Name }

// generatedName stands for the name of a pod whose real one will have a random part.
func (w *podMaker) generatedName(index string) string {
	if w.sharesName {
		return w.name() + "-" + strings.ToLower(w.ref[0].Kind) + "-" + index
	}
	return w.name() + "-" + index
}

// run reads an object with its adapter.
func (w *podMaker) run(a *adapter, object *pb.Fact) (*plan, error) {
	w.plan = &plan{roleMinimums: map[string]int{}}
	w.become(a, object)
	return w.plan, a.read(w)
}

func (w *podMaker) become(a *adapter, object *pb.Fact) {
	w.object = object
	w.ref = []*pb.Owner{{ApiVersion: a.gvk.GroupVersion().String(), Kind: a.gvk.Kind, Name: object.Key.Name, Uid: object.Uid, Controller: new(true)}}
}

// child returns the maker for an object that this one's controller creates, such as a Job of a JobSet.
func (w *podMaker) child(kind pb.Kind, name string, annotations map[string]string) *podMaker {
	object := &pb.Fact{
		Key: &pb.Key{Kind: kind, Namespace: w.object.Key.Namespace, Name: name}, Owners: w.ref, Annotations: annotations,
		Body: &pb.Fact_Workload{Workload: &pb.Workload{}},
	}
	w.objects.declare(object, kind.String())
	child := *w
	child.become(findAdapter(func(a *adapter) bool { return a.kind == kind }), object)
	return &child
}

// declare makes an object that does not exist yet known to the pods that are planned for it.
func (o *Objects) declare(object *pb.Fact, kindName string) {
	object.Uid = fmt.Sprintf("%s/%s/%s/%s", plannedID, kindName, object.Key.Namespace, object.Key.Name)
	if o.planned == nil {
		o.planned = map[string]*pb.Fact{}
	}
	o.planned[object.Uid] = object
	if o.declared != nil {
		o.declared[fact.KeyOf(object)] = object
	}
}

// decodeSpec reads the spec of a custom kind. Only the fields that bear on placement are
// known, so unknown ones are refused only inside its templates.
func decodeSpec[Spec any](object *pb.Fact) (*Spec, error) {
	spec := new(Spec)
	_, err := decode([]byte(object.GetWorkload().GetSpec()), "spec", spec)
	return spec, err
}

// decodeBuiltInSpec refuses any unknown field.
func decodeBuiltInSpec[Spec any](object *pb.Fact) (*Spec, error) {
	spec := new(Spec)
	return spec, decodeStrict([]byte(object.GetWorkload().GetSpec()), "spec", spec)
}

func normalize(kind pb.Kind, object runtime.Object) *pb.Fact {
	return kinds.ByID(kind).Normalize(object)
}

// rawTemplate is template for a custom kind. Path is where the template lies.
func (w *podMaker) rawTemplate(raw workloadapi.PodTemplate, path string) (*pb.Fact, error) {
	var t corev1.PodTemplateSpec
	if err := decodeStrict(raw.RawMessage, path, &t); err != nil {
		return nil, err
	}
	return w.template(&t, path+".spec")
}

// template returns the fact that a template's pods start from, as the API server would admit
// it. Path is where its spec lies.
func (w *podMaker) template(t *corev1.PodTemplateSpec, path string) (*pb.Fact, error) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: t.Labels, Annotations: map[string]string{}}, Spec: *t.Spec.DeepCopy()}
	maps.Copy(pod.Annotations, t.Annotations)
	setDefaults(&pod.Spec)
	if err := validate(pod, field.NewPath(path)); err != nil {
		return nil, err
	}
	w.admit(pod)
	w.noteUnevaluated(pod)
	template := normalize(pb.Kind_KIND_POD, pod)
	if template.Annotations == nil {
		template.Annotations = map[string]string{}
	}
	return template, w.objects.planResourceClaims(w.object.Key.Namespace, template.GetPod().Spec, field.NewPath(path, "resourceClaims"))
}

// variant returns a copy of a template whose spec has been edited.
func variant(template *pb.Fact, edit func(*pb.PodSpec)) *pb.Fact {
	copied := proto.CloneOf(template)
	edit(copied.GetPod().Spec)
	return copied
}

// addClaims gives each pod of a template its own claim from a claim template.
func addClaims(template *pb.Fact, claim *corev1.PersistentVolumeClaim) {
	spec, body := template.GetPod().Spec, normalize(pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, claim).GetPersistentVolumeClaim()
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v *pb.PodVolume) bool { return v.Name == claim.Name })
	spec.Volumes = append(spec.Volumes, &pb.PodVolume{Name: claim.Name, Source: &pb.PodVolume_ClaimTemplate{ClaimTemplate: body}})
}

// createClaim notes a claim that the controller makes for its pods to share.
func (w *podMaker) createClaim(name string, template *corev1.PersistentVolumeClaim) {
	claim := template.DeepCopy()
	claim.Namespace, claim.Name = w.object.Key.Namespace, name
	w.claims = append(w.claims, normalize(pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, claim))
}

// replicaCount checks a field that says how many there are of something; it is 1 if unset.
func replicaCount(n *int32, path string) (int, error) {
	switch {
	case n == nil:
		return 1, nil
	case *n < 0:
		return 0, fmt.Errorf("field %s: %d is negative", path, *n)
	case *n > MaxPods:
		return 0, fmt.Errorf("field %s: %d is more than the limit of %d pods", path, *n, MaxPods)
	}
	return int(*n), nil
}

// add makes one pod from a template, with the labels that its controller would
// add, given as keys and values in turn.
func (w *podMaker) add(template *pb.Fact, name string, labels ...string) (*plannedPod, error) {
	key := fact.Key{Kind: pb.Kind_KIND_POD, Namespace: w.object.Key.Namespace, Name: name}
	names := w.names[key.Namespace]
	switch {
	case names == nil:
		names = sets.New[string]()
		w.names[key.Namespace] = names
	case names.Has(name):
		return nil, fmt.Errorf("field metadata.name: there is already a pod named %s", name)
	}
	if w.podCount++; w.podCount > MaxPods {
		return nil, fmt.Errorf("the manifest has more than the limit of %d pods", MaxPods)
	}
	names.Insert(name)

	spec := template.GetPod().Spec
	if w.rules += len(spec.Volumes) + len(spec.PodAffinity) + len(spec.PodAntiAffinity) + len(spec.Spread); w.rules > maxAllRules {
		return nil, fmt.Errorf("the pods have more than the limit of %d volumes and rules of affinity and spread in all", maxAllRules)
	}
	pod := &plannedPod{Fact: &pb.Fact{Key: key.Proto(), Owners: w.ref, Labels: template.Labels, Annotations: template.Annotations, Body: template.Body}}
	if len(labels) > 0 {
		if w.labels += len(template.Labels); w.labels > maxLabels {
			return nil, fmt.Errorf("the pods have more than the limit of %d labels in all", maxLabels)
		}
		if pod.Labels = maps.Clone(template.Labels); pod.Labels == nil {
			pod.Labels = make(map[string]string, len(labels)/2)
		}
		for pair := range slices.Chunk(labels, 2) {
			pod.Labels[pair[0]] = pair[1]
		}
	}
	w.pods = append(w.pods, pod)
	return pod, nil
}

// hasLivePod reports whether a pod with a label exists in the gang that is being read.
func (w *podMaker) hasLivePod(key, value string) bool {
	return slices.ContainsFunc(w.live, func(pod *pb.Fact) bool { return pod.Labels[key] == value })
}
