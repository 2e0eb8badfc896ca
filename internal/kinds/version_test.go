package kinds

import (
	"encoding/json"
	"testing"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestAnotherVersionIsReadOnlyIfItsSpecIsKnown(t *testing.T) {
	for object, readable := range map[string]bool{
		`{"spec":{"nodeSelector":{"matchLabels":{"a":"b"}}},"status":{"new":1}}`: true,
		`{"spec":{"selector":{"matchLabels":{"a":"b"}}}}`:                        false,
		`{"spec":{"conditions":[{"type":"a","wanted":"True"}]}}`:                 false,
		`{"spec":{"nodeSelector":"a=b"}}`:                                        false,
		`{"rule":{}}`:                                                            false,
	} {
		raw := &Raw{}
		if err := json.Unmarshal([]byte(object), raw); err != nil {
			t.Fatal(err)
		}
		if err := ByID(pb.Kind_KIND_NODE_READINESS_RULE).CheckSpec(raw); (err == nil) != readable {
			t.Errorf("%s: got %v", object, err)
		}
	}
}
