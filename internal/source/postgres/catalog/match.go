package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// LoggedColumn is a column as the log announced it.
type LoggedColumn struct {
	Name string
	Type uint32
}

// Match returns the present column behind each of those that a transaction's change was logged
// with. An entry is nil if that column is gone, or if it could be another.
func (t *Table) Match(ctx context.Context, conn *pgx.Conn, slot string, logged []LoggedColumn, xid uint32) ([]*Column, error) {
	matched := t.match(logged, xid, func(uint32) bool { return false })
	if !slices.Contains(matched, nil) {
		return matched, nil
	}
	// What was written below the slot's catalog_xmin precedes every change that the slot can still send.
	var horizon uint32
	var age int32
	err := connect.EachRow(ctx, conn,
		"SELECT catalog_xmin, age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = $1 AND catalog_xmin IS NOT NULL",
		[]any{slot}, []any{&horizon, &age}, func() {
			matched = t.match(logged, xid, func(writer uint32) bool { return writer-horizon > uint32(age) })
		})
	if err != nil {
		return nil, fmt.Errorf("look up slot %s: %w", slot, err)
	}
	return matched, nil
}

// match takes a test for transactions that are known to have committed before the change.
func (t *Table) match(logged []LoggedColumn, xid uint32, settled func(xid uint32) bool) []*Column {
	relation := t.Relation()
	relation.Attributes = slices.DeleteFunc(relation.Attributes, func(a source.Attribute) bool {
		return a.Name == "" && (a.DroppedBy == 0 || settled(a.DroppedBy))
	})
	m := matcher{table: t, logged: logged, xid: xid, attributes: relation.Attributes}
	for _, column := range logged {
		m.names = append(m.names, column.Name)
	}
	// If the log has as many columns as it can have had, their order says it all.
	aligned := slices.DeleteFunc(slices.Clone(m.attributes), func(a source.Attribute) bool {
		return a.Unsent && t.Column(a.Name).Generated
	})
	certain := len(aligned) == len(logged)
	if !certain {
		aligned = relation.Align(m.names, xid)
	}
	matched := make([]*Column, len(logged))
	for i, name := range m.names {
		if column := t.named(name); column != nil && settled(column.Written.XID) {
			matched[i] = column
		} else if aligned != nil {
			column := t.named(aligned[i].Name)
			if column != nil && (certain || !settled(column.Written.XID) && m.plausible(i, column)) {
				matched[i] = column
			}
		}
	}
	return matched
}

// matcher checks an alignment, which can misjudge whether a column was dropped before a change or after it.
type matcher struct {
	table      *Table
	attributes []source.Attribute
	logged     []LoggedColumn
	names      []string
	xid        uint32
}

// plausible reports whether the names bear out that the log's ith column is this one.
func (m *matcher) plausible(i int, column *Column) bool {
	renamed := column.Name != m.names[i]
	if renamed && (m.table.named(m.names[i]) != nil || slices.Contains(m.names, column.Name)) {
		return false
	}
	// Each misjudged drop would move the column by one place in the log.
	first, last := i, i
	for _, a := range m.attributes {
		switch {
		case a.Name != "" || a.Number > column.Number:
		case renamed:
			return false
		case BeganBefore(column.Written.XID, a.DroppedBy) && BeganBefore(column.Written.XID, m.xid):
			// It has had its name since before both.
		case a.DroppedBy == m.xid:
			return false
		case BeganBefore(a.DroppedBy, m.xid):
			last++
		default:
			first--
		}
	}
	for j := max(first, 0); j <= min(last, len(m.logged)-1); j++ {
		if j != i && m.logged[j].Type == column.Type.OID {
			return false
		}
	}
	return true
}
