package pgoutput

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

const (
	// maxHeld is how many steps wait for their transaction's first change, or its commit. Until
	// something of it is handed out, a long transaction of unselected tables delays no boundary.
	maxHeld = 64
	// stepBytes and nameBytes are about what a step and each of its columns take in memory.
	stepBytes = 256
	nameBytes = 32
)

// noteSteps makes a step of each relation that was announced for the change at the current
// index. If that is a row of table root, any other relation is the partition that holds it.
func (d *Decoder) noteSteps(batch *source.Batch, root uint32) {
	for _, r := range d.announced {
		if root != 0 && r.OID != root {
			d.hold(r, root)
		}
	}
	for _, r := range d.announced {
		if root == 0 || r.OID == root {
			d.hold(r, 0)
		}
	}
	d.announced = d.announced[:0]
	if d.Open != nil {
		d.releaseSteps(batch)
	} else if len(d.held) >= maxHeld {
		d.open(batch)
	}
}

func (d *Decoder) hold(r *Relation, root uint32) {
	columns := make([]string, len(r.Columns))
	for i, column := range r.Columns {
		columns[i] = column.Name
	}
	d.held = append(d.held, source.Step{
		Position: gateway.Position{Place: d.commitLSN, Index: d.index},
		Kind:     source.Seen, Table: r.Name, Columns: columns, ID: r.OID, XID: d.xid, Root: root,
	})
}

// endSteps hands out what is left of a transaction's steps at its commit.
func (d *Decoder) endSteps(batch *source.Batch) {
	if len(d.announced) > 0 { // Postgres 14 can announce a table and then leave its change out
		d.index++
		d.noteSteps(batch, 0)
	}
	if len(d.held) > 0 {
		d.open(batch)
	}
}

func (d *Decoder) releaseSteps(batch *source.Batch) {
	for _, step := range d.held {
		batch.Alloc(stepBytes + nameBytes*len(step.Columns)) // so that steps alone fill a batch too
	}
	batch.Steps = append(batch.Steps, d.held...)
	clear(d.held)
	d.held = d.held[:0]
}
