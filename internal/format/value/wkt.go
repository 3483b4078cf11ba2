package value

import (
	"encoding/binary"
	"math"
	"strconv"
)

var wktNames = [...]string{1: "POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION"}

const wkbCollection, mostNesting = 7, 32

// AppendWKT appends a MySQL geometry as well-known text, spaced as Java's JTS does it. That has no place for the SRID.
func AppendWKT(dst, data []byte) ([]byte, bool) {
	if len(data) < 4 {
		return dst, false
	}
	w := wktWriter{out: dst, rest: data[4:]}
	if w.geometry(true, 0); w.failed || len(w.rest) > 0 {
		return dst, false
	}
	return w.out, true
}

// wktWriter reads little-endian WKB, which is all that MySQL stores.
type wktWriter struct {
	out, rest []byte
	failed    bool
}

func (w *wktWriter) take(size int) (taken []byte) {
	if w.failed = w.failed || len(w.rest) < size; w.failed {
		return make([]byte, size)
	}
	taken, w.rest = w.rest[:size], w.rest[size:]
	return taken
}

func (w *wktWriter) geometry(named bool, depth int) {
	header := w.take(wkbHeaderSize)
	kind := binary.LittleEndian.Uint32(header[1:])
	if w.failed = header[0] != wkbLittleEndian || kind < wkbPoint || kind > wkbCollection || depth > mostNesting; w.failed {
		return
	}
	if named {
		w.out = append(append(w.out, wktNames[kind]...), ' ')
	}
	switch kind {
	case wkbPoint:
		w.items(1, w.point)
	case wkbLineString:
		w.list(w.point)
	case wkbPolygon:
		w.list(func() { w.list(w.point) })
	default:
		w.list(func() { w.geometry(kind == wkbCollection, depth+1) })
	}
}

func (w *wktWriter) list(item func()) { w.items(binary.LittleEndian.Uint32(w.take(4)), item) }

func (w *wktWriter) items(count uint32, item func()) {
	if count == 0 {
		w.out = append(w.out, "EMPTY"...)
		return
	}
	for before := "("; count > 0 && !w.failed; count, before = count-1, ", " {
		w.out = append(w.out, before...)
		item()
	}
	w.out = append(w.out, ')')
}

func (w *wktWriter) point() {
	for _, before := range [...]string{"", " "} {
		w.out = strconv.AppendFloat(append(w.out, before...), math.Float64frombits(binary.LittleEndian.Uint64(w.take(8))), 'f', -1, 64)
	}
}
