package main

import (
	"bufio"
	"cmp"
	"io"
	"strings"
	"text/tabwriter"
)

// A table aligns columns, and escapes each cell.
type table struct {
	buffer  *bufio.Writer
	columns *tabwriter.Writer
}

func newTable(w io.Writer, headings ...string) *table {
	t := &table{buffer: bufio.NewWriter(w)}
	t.columns = tabwriter.NewWriter(t.buffer, 0, 0, 2, ' ', 0)
	t.addRow(headings...)
	return t
}

func (t *table) addRow(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(escapeLine(cell), "-")
	}
	_, _ = io.WriteString(t.columns, strings.Join(cells, "\t")+"\n") // flush reports any error
}

func (t *table) flush() error { return cmp.Or(t.columns.Flush(), t.buffer.Flush()) }
