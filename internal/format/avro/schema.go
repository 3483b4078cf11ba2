package avro

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/mysqlshape"
	"github.com/sluice/sluice/internal/format/value"
)

// originalName is the property of a field that holds its column's name, where Avro does not allow that name.
const originalName = "sluice.column"

// primitive is the Avro type of a column, or of its elements.
type primitive uint8

const (
	typeString primitive = iota
	typeBoolean
	typeInt
	typeLong
	typeFloat
	typeDouble
	typeBytes
)

var primitiveNames = [...]string{"string", "boolean", "int", "long", "float", "double", "bytes"}

func (p primitive) String() string { return primitiveNames[p] }

func primitiveOf(engine gateway.Engine, column *gateway.Column) primitive {
	switch column.Kind {
	case gateway.KindBool:
		return typeBoolean
	case gateway.KindYear:
		return typeInt
	case gateway.KindInt, gateway.KindUint:
		const tiny, small, medium, plain = 1, 2, 9, 3
		switch t := mysqlshape.TypeOf(engine, column); {
		case t.Code == tiny, t.Code == small, t.Code == medium, t.Code == plain && !t.Unsigned:
			return typeInt
		case t.Code == plain, !t.Unsigned:
			return typeLong
		}
	case gateway.KindFloat32:
		return typeFloat
	case gateway.KindFloat64:
		return typeDouble
	case gateway.KindBytes, gateway.KindHexBytes, gateway.KindBits, gateway.KindGeometry:
		return typeBytes
	}
	return typeString
}

// legalName spells a name with the characters that Avro allows.
func legalName(name string) string {
	var legal strings.Builder
	if name == "" || name[0] >= '0' && name[0] <= '9' {
		legal.WriteByte('_')
	}
	for _, r := range name {
		switch {
		case r >= 'a' && r <= 'z', r >= 'A' && r <= 'Z', r >= '0' && r <= '9':
			legal.WriteRune(r)
		case r < 0x80:
			legal.WriteByte('_')
		default: // A bare _ would make all names of one length in another script collide.
			fmt.Fprintf(&legal, "_u%04x", r)
		}
	}
	return legal.String()
}

func namespaceOf(pipeline string, table gateway.TableName) string {
	return legalName(pipeline) + "." + legalName(table.Schema) + "." + legalName(table.Name)
}

const envelope = `{"type":"record","name":"Envelope","namespace":%q,"fields":[` +
	`{"name":"before","type":["null",{"type":"record","name":"Value","fields":%s}],"default":null},` +
	`{"name":"after","type":["null","Value"],"default":null},` +
	`{"name":"source","type":{"type":"record","name":"Source","fields":[` +
	`{"name":"connector","type":"string"},{"name":"name","type":"string"},{"name":"db","type":"string"},` +
	`{"name":"schema","type":["null","string"],"default":null},{"name":"table","type":"string"},` +
	`{"name":"ts_ms","type":"long"},{"name":"snapshot","type":"string"}]}},` +
	`{"name":"op","type":"string"},` +
	`{"name":"ts_ms","type":["null","long"],"default":null},` +
	`{"name":"sluice","type":["null",{"type":"record","name":"Sluice","fields":[` +
	`{"name":"id","type":"string"},{"name":"position","type":"string"},` +
	`{"name":"lane","type":"int"},{"name":"lanes","type":"int"},{"name":"replay","type":"boolean"},` +
	`{"name":"key","type":{"type":"array","items":"string"}},` +
	`{"name":"omitted","type":{"type":"map","values":["null","string"]}}%s]}],"default":null}]}`

// groupField is only in the schemas of events that have a group, so that all others keep their fingerprints.
const groupField = `,{"name":"group","type":["null","string"],"default":null}`

// schemaOf returns the text of a table's schema, and the type of each column or of its elements.
func schemaOf(namespace string, table *gateway.Table, grouped bool) (string, []primitive, error) {
	fields, types := make([]map[string]any, len(table.Columns)), make([]primitive, len(table.Columns))
	taken := map[string]string{}
	for i := range table.Columns {
		column := &table.Columns[i]
		name := legalName(column.Name)
		if other, ok := taken[name]; ok {
			return "", nil, &gateway.Problem{
				Err: fmt.Errorf("columns %q and %q of table %s both have the Avro name %s", other, column.Name, table.TableName, name),
				Fix: "put one of them in the table's exclude_columns, give it another name with the sink's rename, or use another format",
			}
		}
		taken[name] = column.Name
		// Every column may be null and defaults to it, so that adding and dropping columns are compatible changes.
		types[i] = primitiveOf(table.Engine, column)
		union := []any{"null", types[i].String()}
		if column.Kind == gateway.KindArray {
			// Postgres does not fix an array's dimensions. One with several goes in the string, as JSON.
			types[i] = primitiveOf(table.Engine, value.Element(column))
			union = []any{"null", map[string]any{"type": "array", "items": []string{"null", types[i].String()}}, "string"}
		}
		fields[i] = map[string]any{"name": name, "type": union, "default": nil}
		if name != column.Name {
			fields[i][originalName] = column.Name
		}
	}
	text, err := json.Marshal(fields)
	var more string
	if grouped {
		more = groupField
	}
	return fmt.Sprintf(envelope, namespace, text, more), types, err
}
