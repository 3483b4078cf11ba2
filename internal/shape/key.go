package shape

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway"
)

// DescribeKey names a change's row in an error. A key is never hidden.
func DescribeKey(change *gateway.Change) string {
	row := change.KeyRow()
	if row == nil || len(change.Table.Key) == 0 {
		return "no key, position " + change.Position.String()
	}
	var parts []string
	for _, i := range change.Table.Key {
		column, data := change.Table.Columns[i], row[i].Data
		verb := "%s=%.100q"
		if column.Kind == gateway.KindInt || column.Kind == gateway.KindUint {
			verb = "%s=%s"
		} else if !utf8.Valid(data) {
			verb = "%s=0x%.100x"
		}
		parts = append(parts, fmt.Sprintf(verb, column.Name, data))
	}
	return "key " + strings.Join(parts, ", ")
}
