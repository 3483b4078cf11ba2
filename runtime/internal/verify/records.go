package verify

import (
	"bytes"
	"encoding/binary"

	"github.com/sluice/sluice/gateway"
)

// A record is its table's number, its key's label, one of these kinds, and what that kind has.
// So a key's records sort together, and its events by group, position and arrival.
const (
	carriedRecord = iota // the key as the database spells it
	rowRecord            // the same, a group and a digest
	eventRecord          // a group, a position, an arrival, a lane and, unless it is a delete, a digest
)

// records holds both sides of a round.
type records struct {
	sorter
	scratch []byte
}

// image is a row as it is compared.
type image struct {
	// group is empty if the sink gives the table none, and digest if the row is deleted.
	group, digest []byte
}

// event is a row's change, as a consumer gets it.
type event struct {
	image
	position gateway.Position
	// arrival numbers the events in the order in which they were read, from 1.
	arrival uint64
	lane    int
}

func (r *records) begin(t *table, label []byte, kind byte) []byte {
	return append(appendField(binary.BigEndian.AppendUint32(r.scratch[:0], uint32(t.number)), label), kind)
}

func (r *records) addRow(t *table, label, key []byte, row image) error {
	r.scratch = append(appendField(appendField(r.begin(t, label, rowRecord), key), row.group), row.digest...)
	return r.add(r.scratch)
}

func (r *records) addEvent(t *table, label []byte, e *event) error {
	record := appendField(r.begin(t, label, eventRecord), e.group)
	for _, n := range [...]uint64{e.position.Generation, e.position.Place, e.position.Index, e.arrival} {
		record = binary.BigEndian.AppendUint64(record, n)
	}
	r.scratch = append(binary.AppendUvarint(record, uint64(e.lane)), e.digest...)
	return r.add(r.scratch)
}

func parseEvent(data []byte) (e event) {
	e.group, data = cutField(data)
	word := func(i int) uint64 { return binary.BigEndian.Uint64(data[8*i:]) }
	e.position, e.arrival = gateway.Position{Generation: word(0), Place: word(1), Index: word(2)}, word(3)
	lane, n := binary.Uvarint(data[32:])
	e.lane, e.digest = int(lane), data[32+n:]
	return e
}

// carry asks about a key again, starting from what consumers hold of it now.
func (r *records) carry(e *entry) error {
	r.scratch = append(r.begin(e.table, e.label, carriedRecord), e.key...)
	err := r.add(r.scratch)
	for i := 0; i < len(e.held) && err == nil; i++ {
		err = r.addEvent(e.table, e.label, &e.held[i])
	}
	return err
}

// fold visits each key once. The entry is valid until visit returns.
func (r *records) fold(tables []*table, visit func(*entry) error) error {
	var e entry
	finish := func() error {
		if e.table == nil {
			return nil
		}
		e.dropDeleted()
		return visit(&e)
	}
	err := r.each(func(record []byte) error {
		t := tables[binary.BigEndian.Uint32(record)]
		label, rest := cutField(record[4:])
		if t != e.table || !bytes.Equal(label, e.label) {
			if err := finish(); err != nil {
				return err
			}
			e = entry{table: t, label: append(e.label[:0], label...), key: e.key[:0], row: image{e.row.group[:0], e.row.digest[:0]}, held: e.held[:0]}
		}
		switch kind, rest := rest[0], rest[1:]; kind {
		case carriedRecord:
			e.carried, e.key = true, append(e.key[:0], rest...)
		case rowRecord:
			key, rest := cutField(rest)
			group, digest := cutField(rest)
			e.key, e.row = append(e.key[:0], key...), image{append(e.row.group[:0], group...), append(e.row.digest[:0], digest...)}
		case eventRecord:
			e.apply(parseEvent(rest))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return finish()
}
