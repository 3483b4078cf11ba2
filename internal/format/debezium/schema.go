package debezium

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/jsontext"
)

// schema is a Kafka Connect schema, which its JSON converter writes in this order.
type schema struct {
	kind     string
	fields   []schema
	items    *schema
	optional bool
	name     string
	// version is a digit, or 0 for none.
	version byte
	// parameters alternates names and values.
	parameters   []string
	defaultValue string
	field        string
}

func named(kind, name string, parameters ...string) schema {
	return schema{kind: kind, name: name, version: '1', parameters: parameters}
}

func (s schema) as(field string) schema {
	s.field = field
	return s
}

func (s schema) orNull() schema {
	s.optional = true
	return s
}

func (s schema) with(fields ...schema) schema {
	s.fields = fields
	return s
}

func required(kind, field string) schema { return schema{kind: kind, field: field} }
func optional(kind, field string) schema { return required(kind, field).orNull() }

func (s *schema) append(dst []byte, isField bool) []byte {
	switch dst = append(append(append(dst, `{"type":"`...), s.kind...), '"'); s.kind {
	case "struct":
		dst = append(dst, `,"fields":[`...)
		for i := range s.fields {
			dst = append(s.fields[i].append(dst, true), ',')
		}
		dst = jsontext.Close(dst, ']')
	case "array":
		dst = s.items.append(append(dst, `,"items":`...), false)
	case "map":
		dst = append(dst, `,"keys":{"type":"string","optional":false},"values":{"type":"string","optional":true}`...)
	}
	if dst = append(dst, `,"optional":`...); s.optional {
		dst = append(dst, "true"...)
	} else {
		dst = append(dst, "false"...)
	}
	if s.name != "" {
		dst = jsontext.AppendQuoted(append(dst, `,"name":`...), s.name)
	}
	if s.version != 0 {
		dst = append(append(dst, `,"version":`...), s.version)
	}
	if s.parameters != nil {
		dst = append(dst, `,"parameters":{`...)
		for i, text := range s.parameters {
			dst = append(jsontext.AppendQuoted(dst, text), ":,"[i%2])
		}
		dst = jsontext.Close(dst, '}')
	}
	if s.defaultValue != "" {
		dst = jsontext.AppendQuoted(append(dst, `,"default":`...), s.defaultValue)
	}
	if isField {
		dst = jsontext.AppendQuoted(append(dst, `,"field":`...), s.field)
	}
	return append(dst, '}')
}

// envelope describes a table's payloads. Its topic is PREFIX.schema.table.
func envelope(topic string, engine gateway.Engine, columns []schema) schema {
	row := schema{kind: "struct", fields: columns, optional: true, name: topic + ".Value"}
	transaction := named("struct", "event.block").with(required("string", "id"), required("int64", "total_order"), required("int64", "data_collection_order"))
	own := named("struct", "sluice.Stamp").with(
		required("string", "id"), required("string", "position"), required("int32", "lane"), optional("int32", "lanes"),
		optional("boolean", "replay"), optional("string", "group"), optional("string", "key"), optional("map", "omitted"))
	return schema{kind: "struct", name: topic + ".Envelope", version: '2'}.with(
		row.as("before"), row.as("after"), source(engine), transaction.orNull().as("transaction"), required("string", "op"),
		optional("int64", "ts_ms"), optional("int64", "ts_us"), optional("int64", "ts_ns"), own.orNull().as("sluice"))
}

func source(engine gateway.Engine) schema {
	snapshot := named("string", "io.debezium.data.Enum", "allowed", "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental")
	snapshot.defaultValue = "false"
	fields := []schema{
		required("string", "version"), required("string", "connector"), required("string", "name"), required("int64", "ts_ms"),
		snapshot.orNull().as("snapshot"), required("string", "db"), optional("string", "sequence"), optional("int64", "ts_us"), optional("int64", "ts_ns"),
	}
	if engine == gateway.Postgres {
		fields = append(fields, required("string", "schema"), required("string", "table"), optional("int64", "txId"), optional("int64", "lsn"),
			optional("int64", "xmin"), optional("string", "origin"), optional("int64", "origin_lsn"))
	} else {
		fields = append(fields, optional("string", "table"), required("int64", "server_id"), optional("string", "gtid"), required("string", "file"),
			required("int64", "pos"), required("int32", "row"), optional("int64", "thread"), optional("string", "query"))
	}
	return schema{kind: "struct", fields: fields, name: "io.debezium.connector." + string(engine) + ".Source", field: "source"}
}

// appendZero appends what a field that cannot be null holds in place of a value.
func (s *schema) appendZero(dst []byte) []byte {
	switch {
	case s.optional:
		return append(dst, "null"...)
	case s.kind == "struct":
		dst = append(dst, '{')
		for i := range s.fields {
			dst = append(s.fields[i].appendZero(append(dst, jsontext.Member(s.fields[i].field)...)), ',')
		}
		return jsontext.Close(dst, '}')
	}
	if zero, ok := zeros[s.kind]; ok {
		return append(dst, zero...)
	}
	return append(dst, '0')
}

var zeros = map[string]string{"boolean": "false", "string": `""`, "bytes": `"AA=="`, "array": "[]"}
