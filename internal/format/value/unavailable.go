package value

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsontext"
)

// Debezium's placeholders for the types that cannot hold format.Unavailable itself.
const (
	unavailableUUID   = "b68a35a7-17ad-35b3-af2a-ae46edb4545a"
	unavailableHstore = `{"` + format.Unavailable + `":"` + format.Unavailable + `"}`
)

var unavailableBase64 = base64.StdEncoding.EncodeToString([]byte(format.Unavailable))

// AppendUnavailable appends, as JSON, Debezium's placeholder for a value of the column that was not logged.
func AppendUnavailable(dst []byte, column *gateway.Column) []byte {
	switch column.Kind {
	case gateway.KindBytes, gateway.KindHexBytes:
		return jsontext.AppendQuoted(dst, unavailableBase64)
	case gateway.KindHstore:
		return jsontext.AppendQuoted(dst, unavailableHstore)
	case gateway.KindArray:
		dst = append(dst, '[')
		switch element := Element(column); {
		case element.Kind == gateway.KindInt:
			for i := range len(format.Unavailable) {
				dst = append(strconv.AppendUint(dst, uint64(format.Unavailable[i]), 10), ',')
			}
		case element.Base == "uuid":
			dst = jsontext.AppendQuoted(dst, unavailableUUID)
		case element.Kind == gateway.KindHexBytes:
			dst = jsontext.AppendQuoted(dst, unavailableBase64)
		default:
			dst = jsontext.AppendQuoted(dst, format.Unavailable)
		}
		return jsontext.Close(dst, ']')
	}
	return jsontext.AppendQuoted(dst, format.Unavailable)
}

// IsUnavailable reports whether a decoded value is a placeholder, of whatever type.
func IsUnavailable(decoded any) bool {
	switch v := decoded.(type) {
	case string:
		return v == format.Unavailable || v == unavailableBase64 || v == unavailableHstore
	case []byte:
		return string(v) == format.Unavailable
	case []any:
		if len(v) == 1 {
			return v[0] == format.Unavailable || v[0] == unavailableBase64 || v[0] == unavailableUUID
		}
		return slices.EqualFunc(v, []byte(format.Unavailable), func(item any, c byte) bool {
			return item == json.Number(strconv.Itoa(int(c)))
		})
	}
	return false
}

// MarkUnavailable replaces a decoded row's placeholders with format.Unavailable, and returns it.
func MarkUnavailable(row map[string]any) map[string]any {
	for name, v := range row {
		if IsUnavailable(v) {
			row[name] = format.Unavailable
		}
	}
	return row
}
