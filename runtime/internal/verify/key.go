package verify

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
)

// appendLabel spells a decoded key as a JSON list of its values, in the order of the table's key.
// One that cannot be a key of the table stays an object.
func (t *table) appendLabel(dst []byte, key map[string]any) []byte {
	if len(key) != len(t.keyNames) {
		return appendJSON(dst, key)
	}
	var renamed []string
	dst = append(dst, '[')
	for _, name := range t.keyNames {
		value, found := key[name]
		if !found {
			if renamed == nil {
				renamed = slices.DeleteFunc(slices.Sorted(maps.Keys(key)), func(name string) bool { return slices.Contains(t.keyNames, name) })
			}
			value, renamed = key[renamed[0]], renamed[1:]
		}
		dst = append(appendJSON(dst, value), ',')
	}
	dst[len(dst)-1] = ']'
	return dst
}

// describe returns a label as a JSON object.
func (t *table) describe(label []byte) json.RawMessage {
	var values []json.RawMessage
	if json.Unmarshal(label, &values) != nil {
		return bytes.Clone(label)
	}
	object := []byte("{")
	for i, value := range values {
		object = append(append(append(appendJSON(object, t.keyNames[i]), ':'), value...), ',')
	}
	object[len(object)-1] = '}'
	return object
}

// findKey reports whether the database's spelling of the key is known. For a key that only the sink
// has, it works one out, and keeps it if the format turns that into the same label.
func (e *entry) findKey(ctx context.Context) bool {
	if len(e.key) > 0 {
		return true
	}
	t := e.table
	var values []any
	decoder := json.NewDecoder(bytes.NewReader(e.label))
	if decoder.UseNumber(); decoder.Decode(&values) != nil {
		return false
	}
	key := make(gateway.Key, len(values))
	for i, value := range values {
		text, ok := unspell(t.Sent.Engine, &t.Sent.Columns[t.Sent.Key[i]], value, t.renderer.numbersLabels)
		if !ok {
			return false
		}
		key[i] = []byte(text)
	}
	row := t.Sent.RowOf(key)
	event, err := t.renderer.render(ctx, &gateway.Change{Op: gateway.OpDelete, Table: t.Sent, Before: row, Position: anyPosition})
	if err == nil && bytes.Equal(t.appendLabel(nil, event.Key), e.label) {
		e.key = t.Sent.AppendKey(e.key, row)
	}
	return len(e.key) > 0
}

// splitKey undoes gateway.Table.AppendKey, in memory of its own.
func splitKey(joined []byte) (key gateway.Key) {
	for rest := bytes.Clone(joined); len(rest) > 0; {
		var part []byte
		part, rest = cutField(rest)
		key = append(key, part)
	}
	return key
}

// unspell turns a value of any format back into the very text that the database has for it. A repair tells
// keys apart by that text, so it gives up on the types that have several for one value.
func unspell(engine gateway.Engine, column *gateway.Column, value any, numbersLabels bool) (text string, ok bool) {
	text = fmt.Sprint(value)
	switch column.Kind {
	case gateway.KindText, gateway.KindInt, gateway.KindUint, gateway.KindYear:
		return text, value != nil
	case gateway.KindDecimal:
		return text, strings.Trim(text, "-.0123456789") == ""
	case gateway.KindBool:
		is, err := strconv.ParseBool(text)
		return strconv.FormatBool(is)[:1], err == nil
	case gateway.KindEnum:
		if index, err := strconv.Atoi(text); numbersLabels && err == nil && index >= 0 && index <= len(column.Labels) {
			return append([]string{""}, column.Labels...)[index], true
		}
		return text, !numbersLabels
	case gateway.KindBytes, gateway.KindHexBytes:
		data, err := base64.StdEncoding.DecodeString(text)
		if column.Kind == gateway.KindHexBytes {
			return `\x` + hex.EncodeToString(data), err == nil
		}
		return string(data), err == nil
	case gateway.KindDate, gateway.KindTime, gateway.KindTimestamp, gateway.KindTimestampTZ:
		return unspellTime(engine, column, text)
	}
	return "", false
}

func unspellTime(engine gateway.Engine, column *gateway.Column, text string) (string, bool) {
	text = strings.Replace(strings.TrimSuffix(text, "Z"), "T", " ", 1)
	if strings.HasSuffix(text, "infinity") {
		return text, true
	}
	// Years before 1 and after 9999 are written in more ways than are worth undoing.
	ordinary := strings.Trim(text, "-.: 0123456789") == "" &&
		(engine != gateway.Postgres || !strings.HasPrefix(text, "-") && !strings.HasPrefix(text, "0000"))
	text, fraction, _ := strings.Cut(text, ".")
	if fraction = strings.TrimRight(fraction, "0"); engine != gateway.Postgres && column.Kind != gateway.KindDate {
		fraction += strings.Repeat("0", max(column.Scale-len(fraction), 0))
	}
	if fraction != "" {
		text += "." + fraction
	}
	if engine == gateway.Postgres && column.Kind == gateway.KindTimestampTZ {
		text += "+00"
	}
	return text, ordinary
}
