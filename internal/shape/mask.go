// Package shape hides columns. Rows pass through it as soon as they are read,
// so that no hidden value reaches a sink, the state or a spill file.
package shape

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"slices"

	"github.com/sluice/sluice/gateway"
)

var redacted = []byte("***")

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

// New applies the rules that match the table. It refuses to hide a key column.
func New(rules []gateway.TableRule, table *gateway.Table) (*View, error) {
	visible := *table
	visible.Columns, visible.Key = nil, slices.Clone(table.Key)
	steps, changed := []step{}, false
	for i, column := range table.Columns {
		excluded, mask, key := treatment(rules, table.TableName, column.Name)
		keyPart := slices.Index(table.Key, i)
		hidden := excluded || mask != ""
		if changed = changed || hidden; hidden && keyPart >= 0 {
			return nil, &gateway.Problem{
				Err: fmt.Errorf("column %q is part of the key of %s, so it cannot be excluded or masked: keys order events and are kept in the state", column.Name, table.TableName),
				Fix: "take the column out of the table block, or give the table a key that is not sensitive",
			}
		}
		if excluded {
			continue
		}
		if keyPart >= 0 {
			visible.Key[keyPart] = len(steps)
		}
		next := step{from: i, redact: mask == gateway.MaskRedact}
		if mask == gateway.MaskHash {
			next.mac = hmac.New(sha256.New, []byte(key))
		}
		if hidden {
			column = gateway.Column{Name: column.Name, Type: "text", Base: "text", Kind: gateway.KindText}
		}
		steps, visible.Columns = append(steps, next), append(visible.Columns, column)
	}
	if !changed {
		return &View{Table: table}, nil
	}
	return &View{Table: &visible, steps: steps}, nil
}

// treatment joins the rules for one column. The one that hides most wins.
func treatment(rules []gateway.TableRule, table gateway.TableName, column string) (excluded bool, mask gateway.Mask, key string) {
	for _, rule := range rules {
		if !rule.Table.Match(table) {
			continue
		}
		excluded = excluded || slices.Contains(rule.ExcludeColumns, column)
		if next, found := rule.Mask[column]; found && (mask == "" || next != gateway.MaskHash) {
			mask, key = gateway.MaskRedact, rule.MaskKey
			if next == gateway.MaskHash {
				mask = next
			}
		}
	}
	return excluded, mask, key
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
