// Package stamp writes and reads the fields that Sluice adds to every format's events.
//
// A field has one name and one meaning in all formats. The Append functions
// write the members of a JSON object, and leave its braces to the caller.
package stamp

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsontext"
)

var kindNames = [...]string{
	format.DDL: "ddl", format.Begin: "begin", format.End: "end", format.Resolved: "resolved",
	format.SnapshotBegin: "snapshot_begin", format.SnapshotEnd: "snapshot_end",
}

// KindName returns the name of a control event's kind.
func KindName(kind format.Kind) string { return kindNames[kind] }

// IsBarrier reports whether the change is a ddl event.
func IsBarrier(change *gateway.Change, route format.Route) bool {
	return change.Op == gateway.OpDDL || change.Op == gateway.OpTruncate && route.Barrier
}

// IsRow reports whether the change has a row.
func IsRow(change *gateway.Change) bool {
	return change.Op != gateway.OpDDL && change.Op != gateway.OpTruncate
}

// TransactionID returns the id that the change is to carry, or "".
func TransactionID(change *gateway.Change, route format.Route) string {
	if !route.InTransaction || change.Transaction == nil {
		return ""
	}
	return change.Transaction.ID
}

// Group returns the group that the change is to carry, or nil.
func Group(change *gateway.Change) []byte {
	if !IsRow(change) {
		return nil
	}
	return change.Group
}

// Check refuses a change that no format can spell.
func Check(change *gateway.Change) error {
	if change.Table == nil {
		return fmt.Errorf("event %s names no table", change.AppendID(nil))
	}
	columns := len(change.Table.Columns)
	if IsRow(change) && change.KeyRow() == nil && columns > 0 ||
		change.Before != nil && len(change.Before) != columns || change.After != nil && len(change.After) != columns {
		return fmt.Errorf("event %s of table %s has %d old and %d new values for %d columns",
			change.AppendID(nil), change.Table.TableName, len(change.Before), len(change.After), columns)
	}
	return nil
}

// AppendPlace appends the members that say where a change belongs.
func AppendPlace(dst []byte, change *gateway.Change, route format.Route) []byte {
	dst = append(dst, `"id":"`...)
	start := len(dst)
	dst = change.Position.Append(dst)
	position := dst[start:]
	if change.Ordinal > 0 {
		dst = strconv.AppendUint(append(dst, '-'), change.Ordinal, 10) // as AppendID does, without spelling the position again
	}
	dst = append(append(dst, `","position":"`...), position...)
	dst = strconv.AppendInt(append(dst, `","lane":`...), int64(route.Lane), 10)
	if !IsRow(change) {
		dst = appendCount(dst, `,"lanes":`, int64(route.Lanes))
	}
	if group := Group(change); group != nil {
		dst = append(append(dst, `,"group":`...), group...)
	}
	if change.Replay {
		dst = append(dst, `,"replay":true`...)
	}
	dst = appendCount(dst, `,"count":`, route.Count)
	return appendCount(dst, `,"fragment":`, int64(route.Fragment))
}

// AppendChange appends all that a format without a place for the operation or the transaction needs.
func AppendChange(dst []byte, change *gateway.Change, route format.Route) []byte {
	dst = AppendOp(AppendPlace(dst, change, route), change.Op)
	if id := TransactionID(change, route); id != "" {
		dst = jsontext.AppendQuoted(append(dst, `,"transaction":`...), id)
		dst = appendCount(dst, `,"order":`, route.Order)
	}
	if IsBarrier(change, route) {
		dst = AppendColumns(append(dst, `,"kind":"ddl","columns":`...), change.Table)
	}
	return dst
}

// AppendOp appends a further member that names the operation.
func AppendOp(dst []byte, op gateway.Op) []byte {
	if op == gateway.OpDDL {
		return append(dst, `,"op":"ddl"`...)
	}
	return append(append(dst, `,"op":"`...), byte(op), '"')
}

// AppendControl appends the members of a control event.
func AppendControl(dst []byte, control format.Control) []byte {
	dst = append(append(dst, `"kind":"`...), KindName(control.Kind)...)
	if control.Kind.IsMarker() {
		dst = control.Position.Append(append(dst, `","id":"`...))
	}
	dst = control.Position.Append(append(dst, `","position":"`...))
	dst = strconv.AppendInt(append(dst, `","lane":`...), int64(control.Lane), 10)
	dst = appendCount(dst, `,"lanes":`, int64(control.Lanes))
	if control.Kind == format.SnapshotEnd {
		dst = strconv.AppendInt(append(dst, `,"rows":`...), control.Summary.Rows, 10)
	}
	if below := control.Summary.SweepBelow; below != (gateway.Position{}) {
		dst = append(below.Append(append(dst, `,"sweep_below":"`...)), '"')
	}
	return dst
}

// AppendColumns appends the JSON list of a table's columns.
func AppendColumns(dst []byte, table *gateway.Table) []byte {
	dst = append(dst, '[')
	for i := range table.Columns {
		dst = jsontext.AppendQuoted(append(dst, `{"name":`...), table.Columns[i].Name)
		dst = append(jsontext.AppendQuoted(append(dst, `,"type":`...), table.Columns[i].Type), "},"...)
	}
	return jsontext.Close(dst, ']')
}

func appendCount(dst []byte, member string, n int64) []byte {
	if n == 0 {
		return dst
	}
	return strconv.AppendInt(append(dst, member...), n, 10)
}

// Fields is a stamp as it was read.
type Fields struct {
	Kind        string          `json:"kind"`
	ID          string          `json:"id"`
	Position    string          `json:"position"`
	Lane        int             `json:"lane"`
	Lanes       int             `json:"lanes"`
	Op          string          `json:"op"`
	Replay      bool            `json:"replay"`
	Transaction string          `json:"transaction"`
	Order       int64           `json:"order"`
	Count       int64           `json:"count"`
	Fragment    int             `json:"fragment"`
	Columns     []format.Column `json:"columns"`
	Key         map[string]any  `json:"key"`
	Group       json.RawMessage `json:"group"`
	Rows        int64           `json:"rows"`
	SweepBelow  string          `json:"sweep_below"`
}

// Apply completes an event that holds what the format itself says. Nil Fields, as other producers leave them, add nothing.
func (f *Fields) Apply(event *format.Event) (err error) {
	if f == nil {
		return nil
	}
	if event.Position, err = gateway.ParsePosition(f.Position); err != nil {
		return err
	}
	if f.Lane < 0 || f.Lanes < 0 || f.Lanes > 0 && f.Lane >= f.Lanes {
		return fmt.Errorf("there is no lane %d of %d", f.Lane, f.Lanes)
	}
	if event.Kind, err = parseKind(f.Kind); err != nil {
		return err
	}
	if f.Op != "" {
		if event.Op, err = ParseOp(f.Op); err != nil {
			return err
		}
	}
	if event.Group = f.Group; f.Group != nil && !json.Valid(f.Group) {
		return errors.New("its group is not JSON")
	}
	event.ID, event.Lane, event.Lanes, event.Replay, event.Fragment = f.ID, f.Lane, f.Lanes, f.Replay, f.Fragment
	if f.Transaction != "" {
		event.Transaction, event.Order = f.Transaction, f.Order
	}
	if f.Count != 0 {
		event.Count = f.Count
	}
	if f.Columns != nil {
		event.Columns = f.Columns
	}
	if f.Key != nil {
		event.Key = f.Key
	}
	if event.Kind != format.DDL {
		event.Statement = ""
	}
	return f.applyMarker(event)
}

func (f *Fields) applyMarker(event *format.Event) (err error) {
	if !event.Kind.IsMarker() {
		return nil
	}
	if event.Table.Name == "" || f.Lanes == 0 {
		return fmt.Errorf("its %s names no table, or no number of lanes", f.Kind)
	}
	if event.Op = gateway.OpSnapshotBegin; event.Kind == format.SnapshotBegin {
		return nil
	}
	if event.Op, event.Summary.Rows = gateway.OpSnapshotEnd, f.Rows; f.SweepBelow != "" {
		event.Summary.SweepBelow, err = gateway.ParsePosition(f.SweepBelow)
	}
	return err
}

func parseKind(name string) (format.Kind, error) {
	for kind, known := range kindNames {
		if name == known {
			return format.Kind(kind), nil
		}
	}
	return 0, fmt.Errorf("unknown kind of event %.20q", name)
}

// ParseOp reads an operation's name.
func ParseOp(name string) (gateway.Op, error) {
	switch name {
	case "r", "c", "u", "d", "t":
		return gateway.Op(name[0]), nil
	case "ddl":
		return gateway.OpDDL, nil
	}
	return 0, fmt.Errorf("unknown operation %.20q", name)
}

// Key returns the named columns of a decoded row event, or nil if there are none.
func Key(event *format.Event, names []string) map[string]any {
	row := event.After
	if row == nil {
		row = event.Before
	}
	if len(names) == 0 || row == nil {
		return nil
	}
	key := make(map[string]any, len(names))
	for _, name := range names {
		if value, ok := row[name]; ok {
			key[name] = value
		}
	}
	return key
}
