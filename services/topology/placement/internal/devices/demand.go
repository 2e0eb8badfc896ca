package devices

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Claim is a ResourceClaim that has yet to be allocated.
type Claim struct {
	// Name is its name within the pod. It is empty for the claim of a pod's extended resources.
	Name string
	Spec *pb.ResourceClaimSpec
	// SharedAs identifies a claim that several pods use. Whichever binds first allocates it.
	SharedAs string
}

// RequestName names one of the claim's requests in an answer.
func (c *Claim) RequestName(request *pb.DeviceRequest) string {
	if c.Name == "" {
		return request.Name
	}
	return c.Name + "/" + request.Name
}

// Demand is the claims that the scheduler allocates in one search: all those of one pod. An
// [Evaluator] has one for equal claims.
type Demand struct {
	claims []Claim
	// id tells it from the evaluator's other demands. The digest leaves out who shares its claims,
	// and covers their classes.
	id, digest uint64
	// text is the wire form of its specs, by which demands are ordered.
	text        string
	requests    []request
	constraints []constraint
	classes     map[string]*pb.DeviceClass
	reads       reads

	// parts is worked out on first use.
	parts *parts
	// metOn is the state's table for [Evaluator.judgeAlone]. It is nil until needed.
	metOn model.DeviceDigests
}

type request struct {
	// claim is an index into the demand's claims, and index one into that claim's requests.
	claim, index int
	name         string
	alternatives []alternative
}

type alternative struct {
	*pb.DeviceAlternative
	// selectors is the class's, and then its own.
	selectors []*selector
}

type constraint struct {
	*pb.DeviceConstraint
	claim int
	// requests is those that it may apply to, and required those among them with one alternative.
	requests, required []int
}

// reads is the attributes that bear on some demands.
type reads struct {
	// selected is those whose values matter. Of the constrained ones, it only matters which are equal.
	selected, constrained attributeSet
	digest                uint64
}

func (r *reads) add(other *reads) {
	r.selected.addSet(other.selected)
	r.constrained.addSet(other.constrained)
	r.seal()
}

func (r *reads) seal() {
	var d digester
	d.reset()
	r.selected.digest(&d)
	r.constrained.digest(&d)
	r.digest = d.sum() | 1 // a key for [model.NodeDevices.Digest]
}

// Demand returns the demand of some claims, or nil if they have no request. It fails if one of
// their classes does not exist, or a selector does not compile.
func (e *Evaluator) Demand(claims []Claim) (*Demand, error) {
	claims = slices.DeleteFunc(slices.Clone(claims), func(c Claim) bool { return len(c.Spec.GetRequests()) == 0 })
	if len(claims) == 0 {
		return nil, nil
	}
	var content, sharing digester
	content.reset()
	sharing.reset()
	for _, claim := range claims {
		content.text(claim.Name)
		content.number(int64(e.specDigest(claim.Spec)))
		sharing.text(claim.SharedAs)
	}
	id := mix(content.sum(), sharing.sum())
	if e.demands[id] == nil {
		d := &Demand{claims: claims, id: id, digest: content.sum(), classes: map[string]*pb.DeviceClass{}}
		for i := range claims {
			d.text += wireForm(claims[i].Spec)
			if err := e.addClaim(d, i); err != nil {
				return nil, err
			}
		}
		d.reads.seal()
		e.demands[id] = d
	}
	return e.demands[id], nil
}

// part is [Evaluator.Demand] for claims, or parts of claims, that it has accepted before.
func (e *Evaluator) part(claims []Claim) *Demand {
	d, _ := e.Demand(claims)
	return d
}

func (e *Evaluator) specDigest(spec *pb.ResourceClaimSpec) uint64 {
	digest, known := e.specDigests[spec]
	if !known {
		var d digester
		d.reset()
		d.text(wireForm(spec))
		for _, r := range spec.Requests {
			for _, a := range r.Alternatives {
				d.text(e.state.DeviceClass(a.DeviceClass).GetSelectors()...)
				d.flags()
			}
		}
		digest = d.sum()
		e.specDigests[spec] = digest
	}
	return digest
}

func wireForm(m proto.Message) string {
	wire, _ := proto.Marshal(m) // its text came from JSON or protobuf, and so is UTF-8
	return string(wire)
}

// MissingClassError says that a request names a DeviceClass that does not exist.
type MissingClassError struct{ Request, Class string }

func (e *MissingClassError) Error() string {
	return fmt.Sprintf("the request %s names the DeviceClass %s, which does not exist", e.Request, e.Class)
}

func (e *Evaluator) addClaim(d *Demand, index int) error {
	claim, first := &d.claims[index], len(d.requests)
	for i, r := range claim.Spec.Requests {
		added := request{claim: index, index: i, name: claim.RequestName(r)}
		if len(r.Alternatives) == 0 {
			return fmt.Errorf("the request %s has neither exactly nor firstAvailable", added.name)
		}
		for _, a := range r.Alternatives {
			class := e.state.DeviceClass(a.DeviceClass)
			if class == nil {
				return &MissingClassError{added.name, a.DeviceClass}
			}
			selectors, err := compileAll(class.Selectors, a.Selectors)
			if err != nil {
				return fmt.Errorf("the request %s: %w", added.name, err)
			}
			for _, s := range selectors {
				d.reads.selected.addSet(s.reads)
			}
			d.classes[a.DeviceClass], added.alternatives = class, append(added.alternatives, alternative{a, selectors})
		}
		d.requests = append(d.requests, added)
	}
	for _, c := range claim.Spec.Constraints {
		added := constraint{DeviceConstraint: c, claim: index}
		for i, r := range claim.Spec.Requests {
			whole := len(c.Requests) == 0 || slices.Contains(c.Requests, r.Name)
			if whole || slices.ContainsFunc(c.Requests, func(name string) bool { return strings.HasPrefix(name, r.Name+"/") }) {
				added.requests = append(added.requests, first+i)
			}
			if whole && len(r.Alternatives) == 1 {
				added.required = append(added.required, first+i)
			}
		}
		d.reads.constrained.add(qualify("", c.Attribute))
		d.constraints = append(d.constraints, added)
	}
	return nil
}

// simple reports whether it is one request that any of its devices serves as well as another.
func (d *Demand) simple() bool {
	return len(d.requests) == 1 && len(d.requests[0].alternatives) == 1 && len(d.constraints) == 0
}

// Shares reports whether other pods use one of its claims too.
func (d *Demand) Shares() bool {
	return slices.ContainsFunc(d.claims, func(c Claim) bool { return c.SharedAs != "" })
}

// Counts returns at least how many devices of each class every pod with this demand takes.
func (d *Demand) Counts() map[string]int {
	counts := map[string]int{}
	for _, r := range d.requests {
		if a := r.alternatives[0]; len(r.alternatives) == 1 && !a.AdminAccess && d.claims[r.claim].SharedAs == "" {
			counts[a.DeviceClass] += int(min(max(a.Count, 1), maxDevicesInClaim))
		}
	}
	return counts
}

// subject names the demand's claims in an answer.
func (d *Demand) subject() string {
	var names []string
	for _, claim := range d.claims {
		if claim.Name != "" {
			names = append(names, claim.Name)
			continue
		}
		for _, r := range claim.Spec.Requests {
			names = append(names, r.Name)
		}
	}
	return strings.Join(names, ", ")
}

// names joins the names of some requests.
func (d *Demand) names(requests []int) string {
	names := make([]string, len(requests))
	for i, r := range requests {
		names[i] = d.requests[r].name
	}
	return strings.Join(names, ", ")
}
