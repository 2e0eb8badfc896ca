package amount

import (
	"bytes"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// noQuantity is valid in JSON, as a number or inside a string, but is at once refused as a quantity.
const noQuantity = "1e99999999999999999999"

// CheckJSON fails if decoding data into a T would meet a quantity that is too long, or has too
// long an exponent, to compute with. The same text in another field, such as a label, is allowed.
func CheckJSON[T any](data []byte) error {
	// Only the decoder knows which fields are quantities. So it is tried on a copy in which
	// every suspect word is replaced.
	var masked, suspect []byte
	copied := 0
	for start, end := 0, 0; start < len(data); start = end + 1 {
		for end = start; end < len(data) && inWord(data[end]); {
			end++
		}
		if word := data[start:end]; costly(word) {
			masked = append(append(masked, data[copied:start]...), noQuantity...)
			copied = end
			if len(word) > len(suspect) {
				suspect = word
			}
		}
	}
	if masked == nil {
		return nil
	}
	err := kjson.Unmarshal(append(masked, data[copied:]...), new(T))
	if errors.Is(err, resource.ErrSuffix) {
		return fmt.Errorf("a quantity is out of range, probably %.40q: the limit is %d digits, and 3 in the exponent", suspect, maxLength)
	}
	return err
}

func inWord(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '.' || c == '+' || c == '-'
}

func costly(word []byte) bool {
	if len(word) < len("e1000") {
		return false
	}
	suffix := bytes.TrimLeft(word, "+-.0123456789")
	return len(word)-len(suffix) > maxLength || len(suffix) > 0 && (suffix[0] == 'e' || suffix[0] == 'E') && longExponent.Match(word)
}
