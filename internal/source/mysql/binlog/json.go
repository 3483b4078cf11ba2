package binlog

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"math"
	"strconv"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
)

// The types of MySQL's binary JSON.
const (
	jsonSmallObject = iota
	jsonLargeObject
	jsonSmallArray
	jsonLargeArray
	jsonLiteral
	jsonInt16
	jsonUint16
	jsonInt32
	jsonUint32
	jsonInt64
	jsonUint64
	jsonDouble
	jsonString
	jsonOpaque = 15
)

const maxJSONDepth = 200 // the server stops at 100

// appendJSON appends a binary document as the very text that the server gives a SELECT.
func appendJSON(dst, document []byte) ([]byte, bool) {
	if len(document) == 0 { // what a NOT NULL column gets outside strict mode
		return append(dst, "null"...), true
	}
	// Offsets that point at the same bytes again and again could make the text grow without bound.
	w := jsonWriter{limit: len(dst) + 16*len(document) + 128}
	dst = w.value(dst, document[0], document[1:], 0)
	return dst, !w.bad
}

type jsonWriter struct {
	limit int
	bad   bool
}

func (w *jsonWriter) value(dst []byte, kind byte, data []byte, depth int) []byte {
	c := cursor{data: data}
	switch kind {
	case jsonSmallObject, jsonLargeObject, jsonSmallArray, jsonLargeArray:
		return w.container(dst, kind, data, depth)
	case jsonLiteral:
		literal := c.le(1)
		c.bad = c.bad || literal > 2
		dst = append(dst, [...]string{"null", "true", "false"}[literal%3]...)
	case jsonInt16:
		dst = strconv.AppendInt(dst, int64(int16(c.le(2))), 10)
	case jsonInt32:
		dst = strconv.AppendInt(dst, int64(int32(c.le(4))), 10)
	case jsonInt64:
		dst = strconv.AppendInt(dst, int64(c.le(8)), 10)
	case jsonUint16:
		dst = strconv.AppendUint(dst, c.le(2), 10)
	case jsonUint32:
		dst = strconv.AppendUint(dst, c.le(4), 10)
	case jsonUint64:
		dst = strconv.AppendUint(dst, c.le(8), 10)
	case jsonDouble:
		dst = appendJSONDouble(dst, math.Float64frombits(c.le(8)))
	case jsonString:
		dst = appendJSONString(dst, c.counted())
	case jsonOpaque:
		sqlType := byte(c.le(1))
		inner := cursor{data: c.counted()}
		dst = appendOpaque(dst, sqlType, &inner)
		c.bad = c.bad || inner.bad
	default:
		c.bad = true
	}
	w.bad = w.bad || c.bad
	return dst
}

// counted reads bytes that follow their length as a varint.
func (c *cursor) counted() []byte {
	n, size := binary.Uvarint(c.data)
	if size <= 0 {
		return c.bytes(-1)
	}
	c.bytes(size)
	return c.bytes(int(n))
}

func (w *jsonWriter) container(dst []byte, kind byte, data []byte, depth int) []byte {
	object, width, brackets := kind <= jsonLargeObject, 2+2*int(kind&1), "[]"
	if len(data) < 2*width {
		w.bad = true
		return dst
	}
	// After the count and the size come an object's keys, as offset and length, and then the values, as type and offset.
	count, keyBytes, valueBytes := offsetAt(data, width), 0, 1+width
	if object {
		keyBytes, brackets = width+2, "{}"
	}
	entries := data[2*width:]
	if len(entries) < count*(keyBytes+valueBytes) {
		w.bad = true
		return dst
	}
	dst = append(dst, brackets[0])
	for i := 0; i < count && !w.bad; i++ {
		if i > 0 {
			dst = append(dst, ',', ' ')
		}
		if object {
			key := entries[i*keyBytes:]
			start := offsetAt(key, width)
			end := start + offsetAt(key[width:], 2)
			if w.bad = end > len(data); w.bad {
				break
			}
			dst = append(appendJSONString(dst, data[start:end]), ':', ' ')
		}
		entry := entries[count*keyBytes+i*valueBytes:]
		inner, value := entry[0], entry[1:valueBytes]
		if inline := inner >= jsonLiteral && inner <= jsonUint16 || width == 4 && (inner == jsonInt32 || inner == jsonUint32); !inline {
			start := offsetAt(value, width)
			if w.bad = start > len(data); w.bad {
				break
			}
			value = data[start:]
		}
		if w.bad = depth > maxJSONDepth || len(dst) > w.limit; !w.bad {
			dst = w.value(dst, inner, value, depth+1)
		}
	}
	return append(dst, brackets[1])
}

// offsetAt reads a number of 2 or 4 bytes.
func offsetAt(data []byte, width int) int {
	if width == 2 {
		return int(binary.LittleEndian.Uint16(data))
	}
	return int(binary.LittleEndian.Uint32(data))
}

func appendJSONString(dst, text []byte) []byte {
	dst = append(dst, '"')
	start := 0
	for i, b := range text {
		if b >= ' ' && b != '"' && b != '\\' {
			continue
		}
		dst, start = append(append(dst, text[start:i]...), '\\'), i+1
		switch b {
		case '"', '\\':
			dst = append(dst, b)
		case '\b', '\t', '\n', '\f', '\r':
			dst = append(dst, "btn_fr"[b-'\b'])
		default:
			dst = append(dst, 'u', '0', '0', '0'+b>>4, "0123456789abcdef"[b&15])
		}
	}
	return append(append(dst, text[start:]...), '"')
}

// appendJSONDouble writes fixed notation from 1e-15 to below 1e15, and for a
// larger number with a fraction. Fixed notation always has a point.
func appendJSONDouble(dst []byte, f float64) []byte {
	start, size := len(dst), math.Abs(f)
	if size == 0 || size >= 1e-15 && size < 1e15 || size >= 1e15 && f != math.Trunc(f) {
		if dst = strconv.AppendFloat(dst, f, 'f', -1, 64); f == math.Trunc(f) {
			dst = append(dst, '.', '0')
		}
		return dst
	}
	dst = strconv.AppendFloat(dst, f, 'e', -1, 64)
	if plus := bytes.IndexByte(dst[start:], '+'); plus >= 0 {
		dst = append(dst[:start+plus], dst[start+plus+1:]...)
	}
	return dst
}

// appendOpaque writes an SQL value that was put into a document.
func appendOpaque(dst []byte, sqlType byte, c *cursor) []byte {
	switch sqlType {
	case gomysql.MYSQL_TYPE_NEWDECIMAL:
		precision, scale := int(c.le(1)), int(c.le(1))
		if c.bad = c.bad || !validDecimal(precision, scale); c.bad {
			return dst
		}
		return appendDecimal(dst, c, precision, scale)
	case gomysql.MYSQL_TYPE_VAR_STRING:
		return appendJSONString(dst, c.data)
	case gomysql.MYSQL_TYPE_DATE:
		dst = appendPackedDate(append(dst, '"'), int64(c.le(8)))
	case gomysql.MYSQL_TYPE_TIME:
		dst = appendTime(append(dst, '"'), int64(c.le(8)), 6)
	case gomysql.MYSQL_TYPE_DATETIME, gomysql.MYSQL_TYPE_TIMESTAMP:
		dst = appendDatetime(append(dst, '"'), int64(c.le(8)), 6)
	default:
		const lineBytes = 57
		dst = append(strconv.AppendUint(append(dst, `"base64:type`...), uint64(sqlType), 10), ':')
		for len(c.data) > lineBytes {
			dst = append(base64.StdEncoding.AppendEncode(dst, c.bytes(lineBytes)), '\\', 'n')
		}
		dst = base64.StdEncoding.AppendEncode(dst, c.data)
	}
	return append(dst, '"')
}
