package window

import (
	"encoding/binary"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/rowcodec"
)

// header is the fixed part of a change in the log. Three rows follow it: the
// transaction's texts, Before and After. Only the process that wrote a log reads it.
type header [10]uint64

func appendChange(dst []byte, c *gateway.Change, table int) []byte {
	t := c.Transaction
	for _, field := range (header{
		uint64(c.Op), uint64(table), c.Position.Generation, c.Position.Place, c.Position.Index,
		uint64(t.CommitMicros), t.XID, t.Offset, uint64(t.ServerID), rowsOf(c),
	}) {
		dst = binary.AppendUvarint(dst, field)
	}
	dst = rowcodec.AppendRow(dst, gateway.Row{{Data: []byte(t.ID)}, {Data: []byte(t.File)}})
	return rowcodec.AppendRow(rowcodec.AppendRow(dst, c.Before), c.After)
}

const hasBefore, hasAfter = 1, 2

func rowsOf(c *gateway.Change) (rows uint64) {
	if c.Before != nil {
		rows |= hasBefore
	}
	if c.After != nil {
		rows |= hasAfter
	}
	return rows
}

func readChanges(data []byte, tables []*gateway.Table) ([]gateway.Change, error) {
	var changes []gateway.Change
	var texts gateway.Row
	for len(data) > 0 {
		var h header
		for i := range h {
			var size int
			if h[i], size = binary.Uvarint(data); size <= 0 {
				return nil, rowcodec.ErrDamaged
			}
			data = data[size:]
		}
		var err error
		if texts, data, err = rowcodec.ReadRow(texts, data); err != nil || len(texts) != 2 || h[1] >= uint64(len(tables)) {
			return nil, rowcodec.ErrDamaged
		}
		c := gateway.Change{Op: gateway.Op(h[0]), Table: tables[h[1]], Position: gateway.Position{Generation: h[2], Place: h[3], Index: h[4]}}
		if n := len(changes); n > 0 && changes[n-1].Position.Place == c.Position.Place {
			c.Transaction = changes[n-1].Transaction
		} else {
			c.Transaction = &gateway.Transaction{
				ID: string(texts[0].Data), File: string(texts[1].Data),
				CommitMicros: int64(h[5]), XID: h[6], Offset: h[7], ServerID: uint32(h[8]),
			}
		}
		for i, row := range []*gateway.Row{&c.Before, &c.After} {
			if h[9]&(hasBefore<<i) != 0 {
				*row = make(gateway.Row, 0, len(c.Table.Columns))
			}
			if *row, data, err = rowcodec.ReadRow(*row, data); err != nil {
				return nil, err
			}
		}
		changes = append(changes, c)
	}
	return changes, nil
}
