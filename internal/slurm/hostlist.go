package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxDigits keeps every number of a range within a uint64.
const maxDigits = 18

var errTooMany = fmt.Errorf("the file's lists expand to more than the limit of %d names or %d MiB", maxNames, maxNameBytes>>20)

// budget is what the host lists of one file may still expand to.
type budget struct{ names, bytes uint64 }

func newBudget() *budget { return &budget{maxNames, maxNameBytes} }

// span is an inclusive range of numbers, padded with zeros to a width.
type span struct {
	low, high uint64
	width     int
}

func (s span) text(n uint64) string { return fmt.Sprintf("%0*d", s.width, n) }

// expand returns the names in a host list, such as "gpu[01-04,09],login1". It
// refuses a list that exceeds the budget before it builds the names.
func (b *budget) expand(list string) (names []string, err error) {
	for list != "" {
		end, inside := 0, false
		for ; end < len(list) && (inside || list[end] != ','); end++ {
			inside = list[end] == '[' || inside && list[end] != ']'
		}
		if term := list[:end]; term != "" {
			more, err := b.expandTerm(term)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", quote(term), err)
			}
			names = append(names, more...)
		}
		list = list[min(end+1, len(list)):]
	}
	return names, nil
}

// expandTerm gives every combination of a term's brackets, the last varying fastest.
func (b *budget) expandTerm(term string) ([]string, error) {
	var texts []string // one before each bracket, and one at the end
	var brackets [][]span
	count, longest := uint64(1), 0
	for more := true; more; {
		var text string
		text, term, more = strings.Cut(term, "[")
		if err := checkCharacters(text); err != nil {
			return nil, err
		}
		texts, longest = append(texts, text), longest+len(text)
		if more {
			inner, rest, closed := strings.Cut(term, "]")
			if !closed {
				return nil, errors.New("a [ is not closed")
			}
			spans, size, width, err := parseSpans(inner)
			if err != nil {
				return nil, err
			}
			term, brackets, count, longest = rest, append(brackets, spans), count*size, longest+width
		}
		if longest > maxNameLen {
			return nil, errLongName
		}
		if count > b.names || count*uint64(longest) > b.bytes {
			return nil, errTooMany
		}
	}
	b.names, b.bytes = b.names-count, b.bytes-count*uint64(longest)

	names := make([]string, 0, count)
	var build func(name []byte, i int)
	build = func(name []byte, i int) {
		if name = append(name, texts[i]...); i == len(brackets) {
			names = append(names, string(name))
			return
		}
		for _, s := range brackets[i] {
			for n := s.low; n <= s.high; n++ {
				build(append(name, s.text(n)...), i+1)
			}
		}
	}
	build(make([]byte, 0, longest), 0)
	return names, nil
}

// parseSpans reads what lies between brackets. It also returns how many numbers that is, and the length of the longest.
func parseSpans(inner string) (spans []span, size uint64, width int, err error) {
	for part := range strings.SplitSeq(inner, ",") {
		first, last, isRange := strings.Cut(part, "-")
		if !isRange {
			last = first
		}
		low, errLow := strconv.ParseUint(first, 10, 64)
		high, errHigh := strconv.ParseUint(last, 10, 64)
		switch {
		case errLow != nil || errHigh != nil || max(len(first), len(last)) > maxDigits:
			return nil, 0, 0, fmt.Errorf("%s is not a number of up to %d digits, or a range such as 01-16", quote(part), maxDigits)
		case high < low:
			return nil, 0, 0, fmt.Errorf("the range %s runs backward", part)
		}
		if size += high - low + 1; size > maxNames {
			return nil, 0, 0, errTooMany
		}
		s := span{low, high, len(first)}
		spans, width = append(spans, s), max(width, len(s.text(high)))
	}
	return spans, size, width, nil
}

// compress returns a host list that expands to the same set of names.
func compress(names []string) string {
	// frame is a name around its last run of digits.
	type frame struct{ prefix, suffix string }
	const digits = "0123456789"
	var terms []string
	numbers := map[frame][]string{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		end := strings.LastIndexAny(name, digits) + 1
		start := len(strings.TrimRight(name[:end], digits))
		if start == end || end-start > maxDigits {
			terms = append(terms, name)
			continue
		}
		f := frame{name[:start], name[end:]}
		numbers[f] = append(numbers[f], name[start:end])
	}
	for f, list := range numbers {
		if len(list) == 1 {
			terms = append(terms, f.prefix+list[0]+f.suffix)
		} else {
			terms = append(terms, f.prefix+"["+ranges(list)+"]"+f.suffix)
		}
	}
	slices.Sort(terms)
	return strings.Join(terms, ",")
}

func ranges(numbers []string) string {
	slices.SortFunc(numbers, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	var parts []string
	for len(numbers) > 0 {
		low, _ := strconv.ParseUint(numbers[0], 10, 64) // digits, and few enough
		s, n := span{width: len(numbers[0])}, 1
		for n < len(numbers) && numbers[n] == s.text(low+uint64(n)) {
			n++
		}
		if n == 1 {
			parts = append(parts, numbers[0])
		} else {
			parts = append(parts, numbers[0]+"-"+numbers[n-1])
		}
		numbers = numbers[n:]
	}
	return strings.Join(parts, ",")
}
