// Package shape hides columns. Rows pass through it as soon as they are read,
// so that no hidden value reaches a sink, the state or a spill file.
package shape

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"regexp"
	"slices"

	"github.com/sluice/sluice/gateway"
)

var (
	redacted = []byte("***")
	digest   = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// View is one shape of a table as the sinks see it. It is not safe for concurrent use.
type View struct {
	// Table is the visible shape.
	Table *gateway.Table
	// steps has one entry for each visible column, and is nil if nothing is hidden.
	steps []step
}

type step struct {
	from   int
	redact bool
	mac    hash.Hash
}

// Buffer holds one row that Apply has made.
type Buffer struct {
	row  gateway.Row
	data []byte
	sum  [sha256.Size]byte
}

// View applies the rules that follow the table. It refuses to hide a key column.
func (r Rules) View(table *gateway.Table, past Past) (*View, error) {
	visible := *table
	visible.Columns, visible.Key = nil, slices.Clone(table.Key)
	steps, changed := []step{}, false
	for i, column := range table.Columns {
		known, keyPart := r.Column(past, column.Name), slices.Index(table.Key, i)
		treatment, key := r.Treat(table.TableName, past, known)
		if known.Guessed && keyPart >= 0 {
			treatment, key = r.Treat(table.TableName, Past{Names: past.Names}, Column{Name: column.Name})
		}
		if changed = changed || treatment != Sent; treatment != Sent && keyPart >= 0 {
			return nil, r.hiddenKey(table.TableName, column.Name, past)
		}
		if treatment == Excluded {
			continue
		}
		if keyPart >= 0 {
			visible.Key[keyPart] = len(steps)
		}
		next := step{from: i, redact: treatment == Redacted}
		if treatment == Hashed {
			next.mac = hmac.New(sha256.New, []byte(key))
		}
		if treatment != Sent {
			column = gateway.Column{Name: column.Name, Type: "text", Base: "text", Kind: gateway.KindText}
		}
		steps, visible.Columns = append(steps, next), append(visible.Columns, column)
	}
	if !changed && past.Sinks == nil {
		return &View{Table: table}, nil
	}
	if !changed {
		steps = nil
	}
	visible.Past = past.Sinks
	return &View{Table: &visible, steps: steps}, nil
}

func (r Rules) hiddenKey(table gateway.TableName, column string, past Past) error {
	fix := "list the table in exclude_tables, or give it a key that is not sensitive; if the column may be sent, "
	if own, _ := r.Treat(table, Past{Names: past.Names}, r.Column(past, column)); own == Sent {
		fix += fmt.Sprintf("give %s a table block of its own that lists it in columns: it looks like a copy of %s", table, past.Copies[0])
	} else {
		fix += fmt.Sprintf("change the table block that hides it, which knows it as one of %q",
			append([]string{column}, r.Column(past, column).Formerly...))
	}
	return &gateway.Problem{
		Err: fmt.Errorf("column %q is part of the key of %s, so it cannot be excluded or masked: keys order events and are kept in the state", column, table),
		Fix: fix,
	}
}

// Masks describes how the visible columns are masked, which their types do not show.
func (v *View) Masks() string {
	masks := []byte("masks")
	for i, step := range v.steps {
		if step.redact {
			masks = fmt.Appendf(masks, " %d", i)
		} else if step.mac != nil {
			step.mac.Reset()
			masks = fmt.Appendf(masks, " %d:%.2x", i, step.mac.Sum(nil)) // too short to confirm a guess at the key
		}
	}
	return string(masks)
}

// LooksMasked reports whether a visible row has the form that Apply gives it.
func (v *View) LooksMasked(row gateway.Row) bool {
	for i, step := range v.steps {
		switch value := row[i]; {
		case value.Presence != gateway.Present:
		case step.redact && !bytes.Equal(value.Data, redacted), step.mac != nil && !digest.Match(value.Data):
			return false
		}
	}
	return true
}

// Apply returns the visible row. It is valid for as long as row is, and until buffer's next use.
func (v *View) Apply(buffer *Buffer, row gateway.Row) gateway.Row {
	if v.steps == nil || row == nil {
		return row
	}
	if buffer.row == nil {
		buffer.row = gateway.Row{} // a row without columns is still a row
	}
	buffer.row, buffer.data = buffer.row[:0], buffer.data[:0]
	for _, step := range v.steps {
		value := row[step.from]
		switch {
		case value.Presence != gateway.Present:
		case step.redact:
			value.Data = redacted
		case step.mac != nil:
			step.mac.Reset()
			step.mac.Write(value.Data)
			start := len(buffer.data)
			buffer.data = hex.AppendEncode(buffer.data, step.mac.Sum(buffer.sum[:0]))
			value.Data = buffer.data[start:]
		}
		buffer.row = append(buffer.row, value)
	}
	return buffer.row
}
