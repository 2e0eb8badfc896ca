package trace

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/isoline-project/isoline/internal/textfile"
)

const (
	maxFileBytes = 256 << 20
	// maxTitleLines is how many lines may come before the header.
	maxTitleLines = 20
)

// table is a CSV file whose header has been found.
type table struct {
	file   string
	reader *csv.Reader
	// columns has each name of the header with its position, and width counts the header's cells.
	columns map[string]int
	width   int
	// ignored is the header's names that are not known.
	ignored []string
	// skippedLines is how many came before the header.
	skippedLines int
}

// openTable takes for the header the first line that names the most of the required columns.
// Spreadsheets save with commas, semicolons or tabs, so each is tried.
func openTable(file string, r io.Reader, required, optional []string) (*table, error) {
	text, err := textfile.Read(r, maxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	var header []string
	t, missing, offset, number := &table{file: file, columns: map[string]int{}}, required, 0, 0
	for line := range bytes.Lines(text) {
		for _, comma := range ",;\t" {
			reader := newReader(text[offset:], comma)
			names, _ := reader.Read() // a title may be any text
			for i, name := range names {
				names[i] = strings.NewReplacer(" ", "_", "-", "_").Replace(strings.ToLower(strings.TrimSpace(name)))
			}
			if lacks := slices.DeleteFunc(slices.Clone(required), func(name string) bool { return slices.Contains(names, name) }); len(lacks) < len(missing) {
				header, missing, t.reader, t.skippedLines = names, lacks, reader, number
			}
		}
		if offset, number = offset+len(line), number+1; len(missing) == 0 || number > maxTitleLines {
			break
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("%s: the header lacks the column %s; a CSV file with the columns %s is expected", file, missing[0], strings.Join(required, ", "))
	}
	for i, name := range header {
		switch _, repeated := t.columns[name]; {
		case repeated:
			return nil, fmt.Errorf("%s: the header has the column %s twice", file, name)
		case slices.Contains(required, name) || slices.Contains(optional, name):
			t.columns[name] = i
		case name != "":
			t.ignored = append(t.ignored, name)
		}
	}
	t.width = len(header)
	return t, nil
}

func newReader(text []byte, comma rune) *csv.Reader {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = comma, -1, comma != '\t'
	return reader
}

// each passes every row that is not empty to read, until the row has an error.
func (t *table) each(read func(*row)) error {
	for {
		cells, err := t.reader.Read()
		if malformed, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("%s: line %d: %w", t.file, t.skippedLines+malformed.StartLine, malformed.Err)
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w", t.file, err)
		}
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		for len(cells) > 0 && cells[len(cells)-1] == "" {
			cells = cells[:len(cells)-1]
		}
		line, _ := t.reader.FieldPos(0)
		r := &row{table: t, cells: cells, line: t.skippedLines + line}
		switch {
		case len(cells) > t.width:
			r.fail("it has %d values, and the header has %d columns", len(cells), t.width)
		case len(cells) > 0:
			read(r)
		}
		if r.err != nil {
			return r.err
		}
	}
}

// row reads the cells of one line, and keeps the first error.
type row struct {
	table *table
	cells []string
	line  int
	err   error
}

func (r *row) fail(format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf("%s: line %d: %s", r.table.file, r.line, fmt.Sprintf(format, args...)))
}

// text returns "" for a column that the file lacks.
func (r *row) text(column string) string {
	if i, ok := r.table.columns[column]; ok && i < len(r.cells) {
		return r.cells[i]
	}
	return ""
}

func (r *row) require(columns []string) {
	for _, column := range columns {
		if r.text(column) == "" {
			r.fail("the column %s is empty", column)
		}
	}
}

// mayBeGrouped matches a number whose point may separate thousands, where a spreadsheet saves with semicolons.
var mayBeGrouped = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)

// number returns 0 for an empty cell.
func (r *row) number(column string, least, most float64) float64 {
	text := r.text(column)
	if text == "" {
		return 0
	}
	switch n, err := strconv.ParseFloat(text, 64); {
	case err != nil || math.IsNaN(n):
		r.fail("%s: %.40q is not a plain number, such as 3600 or 0.5, with no unit and no separator of thousands", column, text)
	case r.table.reader.Comma == ';' && mayBeGrouped.MatchString(text):
		r.fail("%s: %q could be a fraction or thousands; write it without the point, or save the file with commas", column, text)
	case n < least || n > most:
		r.fail("%s: %.40s is not from %s to %s", column, text, formatNumber(least), formatNumber(most))
	default:
		return n
	}
	return 0
}

func (r *row) integer(column string, least, most float64) int64 {
	n := r.number(column, least, most)
	if n != math.Trunc(n) {
		r.fail("%s: %s is not a whole number", column, formatNumber(n))
	}
	return int64(n)
}

func (r *row) boolean(column string) bool {
	value, err := strconv.ParseBool(cmp.Or(r.text(column), "false"))
	if err != nil {
		r.fail("%s: %.40q is not true or false", column, r.text(column))
	}
	return value
}

func formatNumber(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
