package simulation

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

const keyCount, tenants = 10, 3

var table = &gateway.Table{
	TableName: gateway.TableName{Schema: "s", Name: "t"},
	Columns:   []gateway.Column{{Name: "key"}, {Name: "version"}, {Name: "tenant", Kind: gateway.KindInt}, {Name: "secret"}},
	Key:       []int{0},
}

// visibleTable is the table as the sinks must get it.
var visibleTable = &gateway.Table{TableName: table.TableName, Columns: table.Columns[:3], Key: table.Key}

// rows has each key's version, or 0 where there is no row.
type rows [keyCount]int

type change struct {
	op           gateway.Op
	key, version int
}

func (r *rows) apply(c change) {
	switch c.op {
	case gateway.OpTruncate:
		*r = rows{}
	case gateway.OpDelete:
		r[c.key] = 0
	default:
		r[c.key] = c.version
	}
}

// transaction is in the log at once, and holds its locks until it is visible.
type transaction struct {
	// changes is what consumers are to get, and records what the log holds.
	changes   []change
	records   []gateway.Change
	visibleAt int
	visible   bool
	// after is the table as of this transaction.
	after rows
	// id numbers the table that it changed.
	id uint32
}

// database numbers its transactions from 1. That number is their place.
type database struct {
	initial, visible, logged rows
	log                      []*transaction
	invisible                []*transaction
	version                  int
	// id changes when the table is replaced, shape when its hidden column is renamed, and rewrites when its rows change unlogged.
	id       uint32
	shape    *gateway.Table
	rewrites rewrites
	// unlogged says that the log does not tell the table's history.
	unlogged bool
	// logsOldRows says that every update has its old row, which filters and groups need.
	logsOldRows bool
	// movedAt is, for each key, the last tick at which a row came, went or changed tenant.
	movedAt [keyCount]int
	now     int
}

// rewrites is the table's source.Traits.
type rewrites int

func (r rewrites) Encode() []byte { return fmt.Append(nil, int(r)) }

func (r rewrites) Since(earlier []byte, _ source.Logged) (drifts []source.Drift, attached []string) {
	if !bytes.Equal(earlier, r.Encode()) {
		drifts = []source.Drift{{Reason: "it was rewritten"}}
	}
	return drifts, nil
}

func (d *database) identity() string { return fmt.Sprint(d.id, "/1") }

func (d *database) relation() *source.Relation {
	relation := &source.Relation{ID: d.id, Name: table.TableName}
	for i, column := range d.shape.Columns {
		relation.Attributes = append(relation.Attributes, source.Attribute{Number: i + 1, Name: column.Name})
	}
	return relation
}

// migrate changes the table as a DDL does, which logs nothing.
func (d *database) migrate(random *rand.Rand, deletes bool) {
	switch random.IntN(3) {
	case 0:
		d.fill(random)
		d.unlogged = true
	case 1:
		d.shape = &gateway.Table{TableName: table.TableName, Columns: slices.Clone(table.Columns), Key: table.Key}
		d.shape.Columns[3].Name = fmt.Sprint("renamed", d.version)
	default:
		for key, version := range d.visible {
			if deletes && random.IntN(3) == 0 {
				d.version++
				d.visible[key], d.movedAt[key] = d.version*random.IntN(2), d.now+1
			} else if version != 0 {
				// It keeps its tenant, since only a sweep would take it out of the old one.
				d.version += tenants + tenantOf(version) - tenantOf(d.version)
				d.visible[key] = d.version
			}
		}
		d.logged, d.rewrites, d.unlogged = d.visible, d.rewrites+1, true
	}
}

func newDatabase(random *rand.Rand) *database {
	d := &database{logsOldRows: random.IntN(2) == 0}
	d.fill(random)
	d.initial = d.visible
	return d
}

// fill gives the table new rows and a new identity, and logs nothing.
func (d *database) fill(random *rand.Rand) {
	d.id, d.shape = d.id+1, table
	d.visible = rows{}
	for key := range d.visible {
		if d.movedAt[key] = d.now + 1; random.IntN(5) > 0 {
			d.version++
			d.visible[key] = d.version
		}
	}
	d.logged = d.visible
}

func (d *database) locked(key int) bool {
	return slices.ContainsFunc(d.invisible, func(t *transaction) bool {
		return slices.ContainsFunc(t.changes, func(c change) bool { return c.op == gateway.OpTruncate || c.key == key })
	})
}

func (d *database) write(random *rand.Rand, now int) {
	t := &transaction{visibleAt: now, id: d.id}
	if random.IntN(4) == 0 {
		t.visibleAt += random.IntN(40) // a slow synchronous standby
	}
	place, header := uint64(len(d.log)+1), &gateway.Transaction{}
	add := func(op gateway.Op, before, after gateway.Row, changes ...change) {
		position := gateway.Position{Place: place, Index: uint64(len(t.records))}
		t.records = append(t.records, gateway.Change{Op: op, Table: d.shape, Before: before, After: after, Position: position, Transaction: header})
		t.changes = append(t.changes, changes...)
		for _, c := range changes {
			before := d.logged
			d.logged.apply(c)
			for key, was := range before {
				if is := d.logged[key]; was != is && (was == 0 || is == 0 || tenantOf(was) != tenantOf(is)) {
					d.movedAt[key] = t.visibleAt
				}
			}
		}
	}
	if len(d.invisible) == 0 && random.IntN(60) == 0 {
		add(gateway.OpTruncate, nil, nil, change{op: gateway.OpTruncate})
	}
	for range 1 + random.IntN(3) {
		d.version++
		key, other := random.IntN(keyCount), random.IntN(keyCount)
		row, old, deleted := rowOf(key, d.version), rowOf(key, d.logged[key]), change{gateway.OpDelete, key, d.logged[key]}
		switch {
		case d.locked(key):
		case d.logged[key] == 0:
			add(gateway.OpCreate, nil, row, change{gateway.OpCreate, key, d.version})
		case random.IntN(3) == 0:
			add(gateway.OpDelete, old, nil, deleted)
		case d.logged[other] == 0 && !d.locked(other):
			add(gateway.OpUpdate, old, rowOf(other, d.version), deleted, change{gateway.OpCreate, other, d.version})
		case d.logsOldRows:
			add(gateway.OpUpdate, old, row, change{gateway.OpUpdate, key, d.version})
		default:
			add(gateway.OpUpdate, nil, row, change{gateway.OpUpdate, key, d.version})
		}
	}
	t.after = d.logged
	d.log, d.invisible = append(d.log, t), append(d.invisible, t)
}

func (d *database) tick(now int) {
	d.now = now
	d.invisible = slices.DeleteFunc(d.invisible, func(t *transaction) bool {
		if t.visible = t.visibleAt <= now; t.visible {
			for _, c := range t.changes {
				d.visible.apply(c)
			}
		}
		return t.visible
	})
}

func (d *database) allVisible(after, through uint64) bool {
	return !slices.ContainsFunc(d.log[after:through], func(t *transaction) bool { return !t.visible })
}

func (d *database) asOf(place uint64) rows {
	if place == 0 {
		return d.initial
	}
	return d.log[place-1].after
}

// read returns the visible rows of a split.
func (d *database) read(split gateway.Split) (found []change) {
	for key, version := range d.visible {
		listed := split.Keys == nil || slices.ContainsFunc(split.Keys, func(k gateway.Key) bool { return numberOf(k) == key })
		if version != 0 && contains(split.Range, key) && listed {
			found = append(found, change{gateway.OpRead, key, version})
		}
	}
	return found
}

// The database orders keys the other way round from their bytes, as a collation might.
func keyOf(key int) gateway.Key { return gateway.Key{{byte('z' - key)}} }

func numberOf(key gateway.Key) int { return int('z' - key[0][0]) }

func contains(r gateway.Range, key int) bool {
	return (r.After == nil || key > numberOf(r.After)) && (r.Through == nil || key <= numberOf(r.Through))
}

func rank(bounds []gateway.Key, key int) (below int) {
	for _, bound := range bounds {
		if numberOf(bound) < key {
			below++
		}
	}
	return below
}

// tenantOf makes most updates move a row to another tenant.
func tenantOf(version int) int { return version % tenants }

func rowOf(key, version int) gateway.Row {
	return gateway.Row{{Data: keyOf(key)[0]}, {Data: token(uint64(version))}, {Data: fmt.Append(nil, tenantOf(version))}, {Data: []byte("secret")}}
}

func changeOf(op gateway.Op, row gateway.Row) change {
	if row == nil {
		return change{op: op}
	}
	if row[1].Presence == gateway.Absent {
		return change{op: op, key: numberOf(table.KeyOf(row))}
	}
	return change{op, numberOf(table.KeyOf(row)), int(placeOf(row[1].Data))}
}

func (d *database) watermark() []byte { return token(uint64(len(d.log))) }

func token(place uint64) []byte { return binary.BigEndian.AppendUint64(nil, place) }

func placeOf(token []byte) uint64 { return binary.BigEndian.Uint64(token) }
