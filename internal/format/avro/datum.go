package avro

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math"
	"strconv"

	"github.com/twmb/avro"
)

const (
	maxDepth = 64
	// A record or a null takes no bytes, so a small schema can give an empty datum any number of fields.
	freeFields, fieldsPerByte = 1 << 16, 8
)

var (
	errTooLong  = errors.New("a length or a count exceeds the message")
	errTooDeep  = errors.New("it is nested too deeply")
	errNoBranch = errors.New("it names a branch or a symbol that its schema lacks")
	errBoolean  = errors.New("a boolean is neither 0 nor 1")
	errInteger  = errors.New("an integer has more than ten bytes")
)

// datumReader reads a datum into the values of a format.Event, in memory proportional to its size.
// The library's own decoder would give other values: it converts logical types, and knows no original names.
type datumReader struct {
	named map[string]*avro.SchemaNode
	rest  []byte
	// budget is how many more bytes and items the datum can hold, and fields how many more fields.
	budget, fields int64
	// err is the first failure. Every read after it gives zero.
	err error
}

func readDatum(schema *layout, data []byte) (any, error) {
	size := int64(len(data))
	r := &datumReader{named: schema.named, rest: data, budget: 2 * size, fields: freeFields + fieldsPerByte*size}
	datum := r.read(schema.root, 0)
	if r.err != nil {
		return nil, r.err
	}
	if len(r.rest) > 0 {
		return nil, errors.New("bytes follow its end")
	}
	return datum, nil
}

func (r *datumReader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *datumReader) spend(budget *int64, n int64) bool {
	if n < 0 || n > *budget {
		r.fail(errTooLong)
		return false
	}
	*budget -= n
	return r.err == nil
}

// take returns the next n bytes, which point into the message.
func (r *datumReader) take(n int64) []byte {
	if n > int64(len(r.rest)) {
		r.fail(io.ErrUnexpectedEOF)
	}
	if r.err != nil {
		return nil
	}
	data := r.rest[:n]
	r.rest = r.rest[n:]
	return data
}

// bytes is take for a length that the message or its schema gave.
func (r *datumReader) bytes(n int64) []byte {
	if !r.spend(&r.budget, n) {
		return nil
	}
	return r.take(n)
}

// littleEndian reads an unsigned number of up to eight bytes.
func (r *datumReader) littleEndian(size int64) uint64 {
	var padded [8]byte
	copy(padded[:], r.take(size))
	return binary.LittleEndian.Uint64(padded[:])
}

// long reads a zig-zag varint. Unlike binary.Varint, it drops bits past the 64th.
func (r *datumReader) long() int64 {
	var zigzag uint64
	for i := range binary.MaxVarintLen64 {
		b := r.littleEndian(1)
		zigzag |= (b & 0x7f) << (7 * i)
		if b < 0x80 {
			return int64(zigzag>>1) ^ -int64(zigzag&1)
		}
	}
	r.fail(errInteger)
	return 0
}

// index reads the number of one of n branches or symbols.
func (r *datumReader) index(n int) (int64, bool) {
	i := r.long()
	if i < 0 || i >= int64(n) {
		r.fail(errNoBranch)
	}
	return i, r.err == nil
}

// blocks calls item for each item of an array or a map.
func (r *datumReader) blocks(item func()) {
	for {
		count := r.long()
		if count < 0 {
			count = -count
			r.long() // the block's size in bytes
		}
		if count == 0 || !r.spend(&r.budget, count) {
			return
		}
		for ; count > 0 && r.err == nil; count-- {
			item()
		}
	}
}

func (r *datumReader) read(node *avro.SchemaNode, depth int) any {
	depth++
	if depth > maxDepth {
		r.fail(errTooDeep)
	}
	if r.err != nil {
		return nil
	}
	switch node.Type {
	case "null":
	case "boolean":
		b := r.littleEndian(1)
		if b > 1 {
			r.fail(errBoolean)
		}
		return b == 1
	case "int", "long":
		return json.Number(strconv.FormatInt(r.long(), 10))
	case "float":
		return number(float64(math.Float32frombits(uint32(r.littleEndian(4)))), 32)
	case "double":
		return number(math.Float64frombits(r.littleEndian(8)), 64)
	case "string":
		return string(r.bytes(r.long()))
	case "bytes":
		return append([]byte{}, r.bytes(r.long())...)
	case "fixed":
		return append([]byte{}, r.bytes(int64(node.Size))...)
	case "record", "error":
		return r.record(node.Fields, depth)
	case "union":
		if i, ok := r.index(len(node.Branches)); ok {
			return r.read(&node.Branches[i], depth)
		}
	case "enum":
		if i, ok := r.index(len(node.Symbols)); ok {
			return node.Symbols[i]
		}
	case "array":
		items := []any{}
		r.blocks(func() { items = append(items, r.read(node.Items, depth)) })
		return items
	case "map":
		entries := map[string]any{}
		r.blocks(func() {
			key := string(r.bytes(r.long()))
			entries[key] = r.read(node.Values, depth)
		})
		return entries
	default:
		return r.read(r.named[node.Type], depth)
	}
	return nil
}

func (r *datumReader) record(fields []avro.SchemaField, depth int) map[string]any {
	if !r.spend(&r.fields, int64(len(fields))) {
		return nil
	}
	values := make(map[string]any, len(fields))
	for i := range fields {
		field := &fields[i]
		name, renamed := field.Props[originalName].(string)
		if !renamed {
			name = field.Name
		}
		values[name] = r.read(&field.Type, depth)
	}
	return values
}

func number(f float64, bits int) any {
	switch {
	case math.IsNaN(f):
		return "NaN"
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	case f != 0 && (math.Abs(f) < 1e-6 || math.Abs(f) >= 1e21):
		return json.Number(strconv.FormatFloat(f, 'e', -1, bits))
	}
	return json.Number(strconv.FormatFloat(f, 'f', -1, bits))
}
