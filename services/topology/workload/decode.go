package workload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	sigsjson "sigs.k8s.io/json"

	"github.com/isoline-project/isoline/internal/amount"
)

// decodeStrict refuses a field that the type lacks, as kubectl does: a misspelt
// selector would otherwise widen the answer. Path is where data lies in its object.
func decodeStrict[T any](data []byte, path string, into *T) error {
	unknown, err := decode(data, path, into)
	if err != nil {
		return err
	}
	return unknownField(unknown, path)
}

// unknownField returns an error for the first of the fields that decode did not know, or nil.
func unknownField(unknown []error, path string) error {
	if len(unknown) == 0 {
		return nil
	}
	if field, ok := errors.AsType[sigsjson.FieldError](unknown[0]); ok {
		return fmt.Errorf("field %s is unknown", joinPath(path, field.FieldPath()))
	}
	return unknown[0]
}

// decode also returns the fields that the type lacks.
func decode[T any](data []byte, path string, into *T) (unknown []error, err error) {
	if len(data) == 0 {
		return nil, fmt.Errorf("field %s is missing", path)
	}
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&tree); err != nil {
		return nil, err
	}
	if err := checkQuantities(tree, path, 0); err != nil {
		return nil, err
	}
	if err := amount.CheckJSON[T](data); err != nil {
		return nil, err
	}
	unknown, err = sigsjson.UnmarshalStrict(data, into, sigsjson.DisallowUnknownFields)
	if err == nil {
		return unknown, nil
	}
	// The standard decoder's error says which field is at fault.
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(data, new(T))); ok {
		return nil, fmt.Errorf("field %s: expected %s, found %s", joinPath(path, fieldPath(wrong.Field)), typeName(wrong), wrong.Value)
	}
	return nil, err
}

// fieldPath drops the names of embedded structs, which alone begin with a capital.
func fieldPath(path string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(path, "."), func(part string) bool {
		return part != "" && 'A' <= part[0] && part[0] <= 'Z'
	}), ".")
}

func typeName(wrong *json.UnmarshalTypeError) string {
	switch kind := wrong.Type.Kind().String(); kind {
	case "struct", "map":
		return "an object"
	case "slice":
		return "a list"
	default:
		return kind
	}
}

func joinPath(path, field string) string { return strings.Trim(path+"."+field, ".") }

const maxDepth = 64

// quantity admits no exponent or length that would be slow to compute with.
var quantity = regexp.MustCompile(`^\+?[0-9.]{1,30}([a-zA-Z]{0,2}|[eE][-+]?[0-9]{1,2})$`)

// checkQuantities finds a bad quantity, which the decoder reports without saying where.
func checkQuantities(value any, path string, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("field %.80s… is nested more than %d deep", path, maxDepth)
	}
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			if err := checkQuantities(item, path+"["+strconv.Itoa(i)+"]", depth+1); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if key == "metadata" || key == "nodeSelector" || key == "matchLabels" { // free-form keys
				continue
			}
			if err := checkQuantities(value[key], joinPath(path, key), depth+1); err != nil {
				return err
			}
		}
	case string, json.Number, bool:
		isQuantity := slices.ContainsFunc([]string{"resources.requests.", "resources.limits.", "spec.overhead.", "emptyDir.sizeLimit", "resourceFieldRef.divisor"},
			func(part string) bool { return strings.Contains(path, part) })
		if !isQuantity {
			return nil
		}
		if text := strings.TrimSpace(fmt.Sprint(value)); !validQuantity(text) {
			return fmt.Errorf("field %s: %.40q is not a quantity of zero or more, such as 500m or 2Gi", path, text)
		}
	}
	return nil
}

func validQuantity(text string) bool {
	if !quantity.MatchString(text) {
		return false
	}
	_, err := resource.ParseQuantity(text)
	return err == nil
}
