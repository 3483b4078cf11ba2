package column

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Charset turns text in one of the server's character sets into UTF-8. A
// sequence that has no Unicode character becomes U+FFFD.
type Charset struct {
	Name string
	// MaxLen is the most bytes that a character takes.
	MaxLen int

	// Character sets other than Unicode's use the server's own mapping, by a
	// sequence's big-endian number, since every vendor's tables differ a little.
	short []rune
	long  map[uint32]rune
	// odd has the characters that the server does not turn back into each sequence that spells them.
	odd map[rune]bool
}

// NewCharset returns a character set. Unless its MappingQuery is "", it needs that query's rows passed to Learn.
func NewCharset(name string, maxLen int) *Charset {
	c := &Charset{Name: name, MaxLen: maxLen}
	switch name {
	case "binary", "utf8", "utf8mb3", "utf8mb4", "ucs2", "utf16", "utf16le", "utf32":
	default:
		c.short, c.long, c.odd = make([]rune, 1<<(8*min(maxLen, 2))), map[uint32]rune{}, map[rune]bool{}
	}
	return c
}

// Binary reports whether values are bytes rather than text.
func (c *Charset) Binary() bool { return c.Name == "binary" }

// MappingQuery returns a statement that yields each byte sequence, its UTF-8, and the sequence that the server makes of that.
func (c *Charset) MappingQuery() string {
	if c.short == nil {
		return ""
	}
	var digits []string
	for n := range 16 {
		digits = append(digits, fmt.Sprintf("SELECT %d AS n", n))
	}
	sequences := "SELECT CHAR(n) AS s FROM b"
	if c.MaxLen >= 2 {
		sequences += " UNION ALL SELECT CHAR(x.n, y.n) FROM b x, b y WHERE x.n > 128 AND y.n >= 64"
	}
	if c.MaxLen == 3 {
		sequences += " UNION ALL SELECT CHAR(143, x.n, y.n) FROM b x, b y WHERE x.n > 160 AND y.n > 160"
	}
	if c.MaxLen == 4 { // gb18030; its supplementary planes follow a formula
		sequences += ` UNION ALL SELECT CHAR(129 + w.n, 48 + x.n, y.n, 48 + z.n) FROM d w, d x, b y, d z
			WHERE w.n < 4 AND x.n < 10 AND y.n BETWEEN 129 AND 254 AND z.n < 10`
	}
	return fmt.Sprintf(`WITH d AS (%s), b AS (SELECT 16 * x.n + y.n AS n FROM d x, d y)
		SELECT s, CONVERT(CONVERT(s USING %[2]s) USING utf8mb4), CAST(CONVERT(CONVERT(CONVERT(s USING %[2]s) USING utf8mb4) USING %[2]s) AS BINARY)
		FROM (%[3]s) sequences`, strings.Join(digits, " UNION ALL "), c.Name, sequences)
}

// Learn takes one row of MappingQuery.
func (c *Charset) Learn(sequence, text, back []byte) {
	r, size := utf8.DecodeRune(text)
	if size == 0 || size != len(text) || r == '?' && string(sequence) != "?" {
		return
	}
	if !bytes.Equal(sequence, back) {
		c.odd[r] = true
	}
	if code := bigEndian(sequence); int(code) < len(c.short) {
		c.short[code] = r
	} else {
		c.long[code] = r
	}
}

// Lossy reports whether some stored text comes back from Unicode as other bytes.
func (c *Charset) Lossy() bool {
	return c.short != nil && (c.MaxLen > 1 || len(c.odd) > 0 || slices.Contains(c.short[1:], 0))
}

// Ambiguous reports whether UTF-8 text may have been read from other bytes than the server makes of it.
func (c *Charset) Ambiguous(text []byte) bool {
	return c.Lossy() && bytes.ContainsFunc(text, func(r rune) bool { return c.odd[r] || r == utf8.RuneError })
}

func bigEndian(sequence []byte) (code uint32) {
	for _, b := range sequence {
		code = code<<8 | uint32(b)
	}
	return code
}

// Append appends text to dst as UTF-8.
func (c *Charset) Append(dst, text []byte) []byte {
	if c.short != nil {
		return c.appendMapped(dst, text)
	}
	switch c.Name {
	case "ucs2", "utf16":
		return appendUTF16(dst, text, binary.BigEndian, c.Name == "utf16")
	case "utf16le":
		return appendUTF16(dst, text, binary.LittleEndian, true)
	case "utf32":
		for ; len(text) >= 4; text = text[4:] {
			dst = utf8.AppendRune(dst, rune(binary.BigEndian.Uint32(text)))
		}
		return dst
	}
	if utf8.Valid(text) {
		return append(dst, text...)
	}
	for _, r := range string(text) {
		dst = utf8.AppendRune(dst, r)
	}
	return dst
}

func appendUTF16(dst, text []byte, order binary.ByteOrder, pairs bool) []byte {
	for ; len(text) >= 2; text = text[2:] {
		r := rune(order.Uint16(text))
		if pairs && utf16.IsSurrogate(r) && len(text) >= 4 {
			text = text[2:]
			r = utf16.DecodeRune(r, rune(order.Uint16(text)))
		}
		dst = utf8.AppendRune(dst, r)
	}
	return dst
}

func (c *Charset) appendMapped(dst, text []byte) []byte {
	for len(text) > 0 {
		r, size := c.short[text[0]], 1
		if r == 0 && text[0] != 0 {
			if r, size = c.multiByte(text); r == 0 {
				r = utf8.RuneError
			}
		}
		dst, text = utf8.AppendRune(dst, r), text[size:]
	}
	return dst
}

// multiByte returns the first character, or 0 if it has no mapping, and its size.
func (c *Charset) multiByte(text []byte) (rune, int) {
	switch {
	case c.MaxLen == 1 || len(text) < 2:
		return 0, 1
	case c.MaxLen == 3 && text[0] == 0x8f && len(text) >= 3:
		return c.long[bigEndian(text[:3])], 3
	case c.MaxLen == 4 && text[1] <= '9' && len(text) >= 4:
		if text[0] >= 0x90 {
			return 0x10000 + ((rune(text[0]-0x90)*10+rune(text[1]-'0'))*126+rune(text[2]-0x81))*10 + rune(text[3]-'0'), 4
		}
		return c.long[bigEndian(text[:4])], 4
	}
	return c.short[bigEndian(text[:2])], 2
}
