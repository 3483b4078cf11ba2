package gateway

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strconv"
)

// Position orders events: of two events for one key, the greater is the newer.
// Its text form has fixed-width fields, so it also compares as a plain string.
type Position struct {
	// Generation is the clock, in milliseconds, at a first start or reset.
	Generation uint64
	// Place is the transaction's place in the log: its commit LSN on Postgres,
	// a count of transactions on MySQL.
	Place uint64
	// Index orders the events of one transaction. It rises, with gaps. Values
	// from 1<<63 up lie after the transaction and belong to snapshots.
	Index uint64
}

const (
	afterTransaction = 1 << 63
	generationDigits = 12
	fieldDigits      = 16
	positionLength   = generationDigits + 2*(1+fieldDigits)
)

// Between returns a position after every transaction up to place and before
// every later one. Sequence 0 is the boundary itself; snapshots count from 1.
func Between(generation, place, sequence uint64) Position {
	return Position{Generation: generation, Place: place, Index: afterTransaction | sequence}
}

// InTransaction reports whether p belongs to a transaction, rather than lying between two.
func (p Position) InTransaction() bool { return p.Index&afterTransaction == 0 }

// Compare returns -1, 0 or +1 as p is older than, equal to or newer than q.
func (p Position) Compare(q Position) int {
	if p.Generation != q.Generation {
		return cmp.Compare(p.Generation, q.Generation)
	}
	if p.Place != q.Place {
		return cmp.Compare(p.Place, q.Place)
	}
	return cmp.Compare(p.Index, q.Index)
}

// Append appends the text form to dst.
func (p Position) Append(dst []byte) []byte {
	order := binary.BigEndian
	dst = order.AppendUint32(dst, uint32(hexDigits(uint32(p.Generation>>32))))
	dst = order.AppendUint64(dst, hexDigits(uint32(p.Generation)))
	for _, field := range [...]uint64{p.Place, p.Index} {
		dst = order.AppendUint64(append(dst, '-'), hexDigits(uint32(field>>32)))
		dst = order.AppendUint64(dst, hexDigits(uint32(field)))
	}
	return dst
}

// hexDigits returns n's eight digits, one to a byte. Every event spells a position, so they are worked out all at once.
func hexDigits(n uint32) uint64 {
	const ones = 0x0101010101010101
	x := uint64(n)
	x = (x | x<<16) & 0x0000ffff0000ffff
	x = (x | x<<8) & 0x00ff00ff00ff00ff
	x = (x | x<<4) & 0x0f0f0f0f0f0f0f0f
	letters := (x + 6*ones) >> 4 & ones
	return x + '0'*ones + letters*('a'-'0'-10)
}

func (p Position) String() string { return string(p.Append(make([]byte, 0, positionLength))) }

// MarshalText returns the text form.
func (p Position) MarshalText() ([]byte, error) { return p.Append(nil), nil }

// UnmarshalText reads the text form.
func (p *Position) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePosition(string(text))
	return err
}

// ParsePosition reads a position's text form.
func ParsePosition(text string) (Position, error) {
	if len(text) == positionLength {
		// A field that does not parse fails the comparison below.
		var p Position
		p.Generation, _ = strconv.ParseUint(text[:generationDigits], 16, 64)
		p.Place, _ = strconv.ParseUint(text[generationDigits+1:][:fieldDigits], 16, 64)
		p.Index, _ = strconv.ParseUint(text[positionLength-fieldDigits:], 16, 64)
		var canonical [positionLength]byte
		if string(p.Append(canonical[:0])) == text {
			return p, nil
		}
	}
	return Position{}, fmt.Errorf("%.60q is not a position: want 12, 16 and 16 lower-case hex digits joined by dashes", text)
}
