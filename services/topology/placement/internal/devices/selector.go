package devices

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"sync"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const maxSelectors = 256

var (
	celCache = sync.OnceValue(func() *cel.Cache {
		return cel.NewCache(2*maxSelectors, cel.Features{EnableConsumableCapacity: true})
	})
	selectors = memo[string, *selector]{limit: maxSelectors}
	// selections is by the digests of a selector and of all that it can see of a device.
	selections = memo[[2]uint64, selection]{limit: 1 << 14}
)

// selector is a compiled CEL expression.
type selector struct {
	expression string
	digest     uint64
	compiled   cel.CompilationResult
	reads      attributeSet
}

// maxExpressionBytes is the API server's limit, which a manifest has not passed.
const maxExpressionBytes = 10 * 1024

func compile(expression string) (*selector, error) {
	if len(expression) > maxExpressionBytes {
		return nil, fmt.Errorf("the selector %s has more than the limit of %d bytes", quote(expression), maxExpressionBytes)
	}
	s := selectors.get(expression, func() *selector {
		s := &selector{expression: expression, digest: maphash.String(seed, expression), compiled: celCache().GetOrCompile(expression)}
		if s.compiled.Error == nil {
			s.reads = attributesRead(s.compiled)
		}
		return s
	})
	if s.compiled.Error != nil {
		detail, _, _ := strings.Cut(s.compiled.Error.Detail, "\n") // the rest points at the place
		return nil, fmt.Errorf("the selector %s: %s", quote(expression), printable(detail))
	}
	return s, nil
}

func compileAll(expressions ...[]string) (list []*selector, err error) {
	for _, expression := range slices.Concat(expressions...) {
		s, err := compile(expression)
		if err != nil {
			return nil, err
		}
		list = append(list, s)
	}
	return list, nil
}

const maxQuotedBytes = 300

func quote(expression string) string {
	return "`" + printable(strings.Join(strings.Fields(expression), " ")) + "`"
}

// printable keeps a user's text to one short line with no control characters.
func printable(text string) string {
	return strings.Map(func(r rune) rune { return max(r, ' ') }, fact.Clip(text, maxQuotedBytes))
}

// selection is what some selectors make of a device.
type selection struct {
	matches bool
	// failure describes an error in a selector.
	failure string
	// readsList is set if a selector reads an attribute that is a list.
	readsList bool
}

// selectDevice applies selectors in turn, until one does not match.
func selectDevice(list []*selector, driver string, device *pb.Device) selection {
	for _, s := range list {
		if result := s.apply(driver, device); !result.matches {
			return result
		}
	}
	return selection{matches: true}
}

func (s *selector) apply(driver string, device *pb.Device) selection {
	var d digester
	d.reset()
	d.text(driver)
	d.flags(device.AllowMultipleAllocations)
	digestCapacity(&d, device)
	for _, a := range device.Attributes {
		if s.reads.has(driver, a.Name) {
			if a.Value == nil {
				return selection{readsList: true}
			}
			digestAttribute(&d, a)
		}
	}
	return selections.get([2]uint64{s.digest, d.sum()}, func() selection {
		matches, _, err := s.compiled.DeviceMatches(context.Background(), cel.Device{ // the library limits its cost
			Driver: driver, AllowMultipleAllocations: &device.AllowMultipleAllocations,
			Attributes: apiAttributes(driver, device, s.reads), Capacity: apiCapacity(device),
		})
		if err != nil {
			return selection{failure: fmt.Sprintf("the selector %s fails on a device of %s: %s", quote(s.expression), driver, printable(err.Error()))}
		}
		return selection{matches: matches}
	})
}

// attributeName is an attribute's name with its domain.
type attributeName struct{ domain, id string }

func qualify(driver, name string) attributeName {
	if domain, id, qualified := strings.Cut(name, "/"); qualified {
		return attributeName{domain, id}
	}
	return attributeName{driver, name}
}

// attributeSet is some attributes, or all.
type attributeSet struct {
	all bool
	// names is sorted.
	names []attributeName
}

func (s *attributeSet) has(driver, name string) bool {
	return s.all || len(s.names) > 0 && slices.Contains(s.names, qualify(driver, name))
}

func (s *attributeSet) add(names ...attributeName) {
	for _, name := range names {
		i, found := slices.BinarySearchFunc(s.names, name, func(a, b attributeName) int {
			return cmp.Or(strings.Compare(a.domain, b.domain), strings.Compare(a.id, b.id))
		})
		if !found {
			s.names = slices.Insert(s.names, i, name)
		}
	}
}

func (s *attributeSet) addSet(other attributeSet) {
	s.all = s.all || other.all
	s.add(other.names...)
}

func (s *attributeSet) digest(d *digester) {
	d.flags(s.all)
	d.number(int64(len(s.names)))
	for _, name := range s.names {
		d.text(name.domain, name.id)
	}
}

// attributesRead returns the attributes on which an expression's value can depend. Devices that
// differ only in others, such as their UUIDs, need it evaluated once. It is all of them unless
// each use of the device names its attribute with constants.
func attributesRead(compiled cel.CompilationResult) (read attributeSet) {
	parsed, issues := compiled.Environment.Parse(compiled.Expression)
	if issues.Err() != nil {
		return attributeSet{all: true}
	}
	for _, ident := range ast.MatchDescendants(ast.NavigateAST(parsed.NativeRep()), ast.KindMatcher(ast.IdentKind)) {
		if strings.TrimPrefix(ident.AsIdent(), ".") != "device" {
			continue
		}
		field, attributes := selectedKey(ident)
		if attributes != nil && field != "attributes" {
			continue
		}
		domain, inDomain := selectedKey(attributes)
		id, value := selectedKey(inDomain)
		if value == nil {
			return attributeSet{all: true}
		}
		read.add(attributeName{domain, id})
	}
	return read
}

// selectedKey returns the constant key that is looked up in an expression, and the lookup. That
// is nil if the expression is nil, or is used in any other way.
func selectedKey(e ast.NavigableExpr) (key string, lookup ast.NavigableExpr) {
	if e == nil {
		return "", nil
	}
	parent, ok := e.Parent()
	switch {
	case ok && parent.Kind() == ast.SelectKind:
		return parent.AsSelect().FieldName(), parent
	case !ok || parent.Kind() != ast.CallKind || len(parent.AsCall().Args()) != 2:
		return "", nil
	}
	operand, index := parent.AsCall().Args()[0], parent.AsCall().Args()[1]
	switch parent.AsCall().FunctionName() {
	case operators.In:
		operand, index = index, operand
	case operators.Index, operators.OptIndex, operators.OptSelect:
	default:
		return "", nil
	}
	if operand.ID() == e.ID() && index.Kind() == ast.LiteralKind {
		if key, ok := index.AsLiteral().Value().(string); ok {
			return key, parent
		}
	}
	return "", nil
}
