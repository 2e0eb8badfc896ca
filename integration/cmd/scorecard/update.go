package main

import (
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
)

func updateFile(name, tables string) error {
	page, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	updated, err := update(string(page), tables)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return os.WriteFile(name, []byte(updated), 0o644)
}

// update replaces the rows of a page with those of some tables. Rows that were not measured stay as they are.
func update(page, tables string) (string, error) {
	lines, measured := strings.Split(page, "\n"), strings.Split(tables, "\n")
	places := map[rowKey]int{}
	for key, i := range rows(lines) {
		places[key] = i
	}
	updated := slices.Clone(lines)
	for key, i := range rows(measured) {
		place, found := places[key]
		if !found {
			return "", fmt.Errorf("no table with the heading %s has the row %q; add it", key.heading, key.work)
		}
		updated[place] = measured[i]
	}
	return strings.Join(updated, "\n"), nil
}

// rowKey is a table's first line, and the first cell of one of its rows.
type rowKey struct{ heading, work string }

// rows yields the rows of all Markdown tables, each with the index of its line.
func rows(lines []string) iter.Seq2[rowKey, int] {
	return func(yield func(rowKey, int) bool) {
		heading := ""
		for i, line := range lines {
			cells, isRow := strings.CutPrefix(line, "| ")
			work, _, _ := strings.Cut(cells, " |")
			switch {
			case !strings.HasPrefix(line, "|"):
				heading = ""
			case heading == "":
				heading = line
			case isRow && !yield(rowKey{heading, work}, i):
				return
			}
		}
	}
}
