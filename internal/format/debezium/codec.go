// Package debezium is the debezium format: Debezium's envelope as Kafka Connect's JSON converter writes it, one to a line.
//
// A value that does not fit its schema is never dropped: its text goes in sluice.omitted.
package debezium

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsonrow"
	"github.com/sluice/sluice/internal/format/jsontext"
	"github.com/sluice/sluice/internal/format/plans"
	"github.com/sluice/sluice/internal/format/stamp"
	"github.com/sluice/sluice/internal/format/value"
)

// Type is the format's entry in the table.
var Type = format.Type{
	Name: gateway.Debezium, RowsOnly: true, Open: format.WithoutSchemas(newCodec, newDecoder),
	Options: append(format.Switches("schemas"),
		format.Option{Name: "topic_prefix"},
		format.Option{Name: "decimal_handling_mode", Choices: []string{"precise", "double", "string"}},
		format.Option{Name: "time_precision_mode", Choices: []string{"adaptive", "adaptive_time_microseconds", "connect", "isostring", "microseconds", "nanoseconds"}},
		format.Option{Name: "interval_handling_mode", Choices: []string{"numeric", "string"}},
		format.Option{Name: "binary_handling_mode", Choices: []string{"bytes", "base64", "hex"}},
		format.Option{Name: "bigint_unsigned_handling_mode", Choices: []string{"long", "precise"}},
	),
}

type codec struct {
	jsonrow.Stateless
	options format.Options
	prefix  string
	plans   plans.Cache[plan]

	clock stamp.Clock
	// omitted holds the members of the present event's sluice.omitted.
	omitted []byte
	// source is the source block of a transaction's changes to the table of sourcePlan.
	source      []byte
	sourcePlan  *plan
	transaction *gateway.Transaction
}

func newCodec(settings format.Settings) format.Codec {
	return &codec{options: settings.Options, prefix: cmp.Or(settings.Options["topic_prefix"], settings.Pipeline)}
}

type plan struct {
	jsonrow.Columns
	fields []field
	// head runs up to the value of before, and tail closes the payload's stamp and all around it.
	head, tail []byte
	// These are the parts of source that never vary, and that its times and coordinates follow.
	connector, database, names []byte
}

func (c *codec) plan(table *gateway.Table) *plan {
	if known := c.plans.Get(table); known != nil {
		return known
	}
	p := &plan{Columns: jsonrow.ColumnsOf(table), head: []byte(`{"before":`), tail: []byte("}}\n")}
	var columns []schema
	for i := range table.Columns {
		f := typer{c.options, table.Engine}.field(&table.Columns[i])
		// Not every log says which columns may be NULL.
		f.field, f.optional = table.Columns[i].Name, !slices.Contains(table.Key, i)
		p.fields, columns = append(p.fields, f), append(columns, f.schema)
	}
	if !c.options.Off("schemas") {
		s := envelope(c.prefix+"."+table.Schema+"."+table.Name, table.Engine, columns)
		p.head, p.tail = append(append(s.append([]byte(`{"schema":`), false), `,"payload":`...), p.head...), []byte("}}}\n")
	}
	p.connector = jsontext.AppendQuoted([]byte(`,"source":{"version":"sluice","connector":`), string(table.Engine))
	p.connector = append(jsontext.AppendQuoted(append(p.connector, `,"name":`...), c.prefix), `,"ts_ms":`...)
	if p.database = jsontext.AppendQuoted(nil, table.Schema); table.Engine == gateway.Postgres {
		p.names, p.database = append([]byte(`,"schema":`), p.database...), jsontext.AppendQuoted(nil, table.Database)
	}
	p.names = jsontext.AppendQuoted(append(p.names, `,"table":`...), table.Name)
	return c.plans.Put(table, p)
}

func (c *codec) AppendChange(_ context.Context, dst []byte, change *gateway.Change, route format.Route) ([]byte, error) {
	if err := stamp.Check(change); err != nil || change.Op == gateway.OpDDL {
		return dst, err
	}
	p := c.plan(change.Table)
	c.omitted = c.omitted[:0]
	dst = c.appendRow(append(dst, p.head...), p, "before.", change.Before)
	dst = c.appendRow(append(dst, `,"after":`...), p, "after.", change.After)
	if change.Transaction == nil {
		dst = p.appendSource(dst, change, c.clock.Millis()*1000)
	} else {
		if c.transaction != change.Transaction || c.sourcePlan != p {
			c.transaction, c.sourcePlan, c.source = change.Transaction, p, p.appendSource(c.source[:0], change, change.Transaction.CommitMicros)
		}
		dst = append(dst, c.source...)
	}
	now := c.clock.Digits()
	dst = append(append(append(append(dst, `,"transaction":null,"op":"`...), byte(change.Op)), `","ts_ms":`...), now...)
	dst = append(append(append(append(dst, `,"ts_us":`...), now...), `000,"ts_ns":`...), now...)
	return append(c.appendStamp(append(dst, `000000,"sluice":{`...), p, change, route), p.tail...), nil
}

func (c *codec) appendRow(dst []byte, p *plan, side string, row gateway.Row) []byte {
	if row == nil {
		return append(dst, "null"...)
	}
	dst = append(dst, '{')
	for i := range row {
		f, column, v, fits := &p.fields[i], &p.Table.Columns[i], &row[i], false
		switch dst = append(dst, p.Members[i]...); {
		case v.Presence == gateway.Present:
			dst, fits = f.spell(dst, column, v.Data)
		case v.Presence == gateway.Null:
			dst, fits = f.appendZero(dst), true
		case v.Presence == gateway.Unavailable && f.holdsPlaceholder(column):
			dst, fits = value.AppendUnavailable(dst, column), true
		}
		if !fits {
			dst = f.appendZero(dst)
			c.omitted = append(append(append(c.omitted, '"'), side...), p.Members[i][1:]...)
			c.omitted = append(p.AppendValue(c.omitted, jsonrow.AsText, row, i), ',')
		}
		dst = append(dst, ',')
	}
	return jsontext.Close(dst, '}')
}

func (p *plan) appendSource(dst []byte, change *gateway.Change, micros int64) []byte {
	t, postgres := change.Transaction, p.Table.Engine == gateway.Postgres
	dst = strconv.AppendInt(append(dst, p.connector...), micros/1000, 10)
	dst = append(append(strconv.AppendBool(append(dst, `,"snapshot":"`...), change.Op == gateway.OpRead), `","db":`...), p.database...)
	if postgres && t != nil {
		dst = append(strconv.AppendUint(append(dst, `,"sequence":"[null,\"`...), t.Offset, 10), `\"]"`...)
	} else {
		dst = append(dst, `,"sequence":null`...)
	}
	dst = strconv.AppendInt(append(strconv.AppendInt(append(dst, `,"ts_us":`...), micros, 10), `,"ts_ns":`...), micros*1000, 10)
	const postgresEnd, mysqlEnd = `,"xmin":null,"origin":null,"origin_lsn":null}`, `,"row":0,"thread":null,"query":null}`
	switch dst = append(dst, p.names...); {
	case postgres && t == nil:
		return append(dst, `,"txId":null,"lsn":null`+postgresEnd...)
	case postgres:
		return fmt.Appendf(dst, `,"txId":%d,"lsn":%d`+postgresEnd, t.XID, t.Offset)
	case t == nil:
		return append(dst, `,"server_id":0,"gtid":null,"file":"","pos":0`+mysqlEnd...)
	}
	dst = jsontext.AppendQuoted(fmt.Appendf(dst, `,"server_id":%d,"gtid":`, t.ServerID), t.ID)
	return fmt.Appendf(jsontext.AppendQuoted(append(dst, `,"file":`...), t.File), `,"pos":%d`+mysqlEnd, t.Offset)
}

// appendStamp sends the group and the key as strings of JSON, since a schema allows no value of any type.
func (c *codec) appendStamp(dst []byte, p *plan, change *gateway.Change, route format.Route) []byte {
	place := gateway.Change{Op: change.Op, Position: change.Position, Ordinal: change.Ordinal, Replay: change.Replay}
	dst = stamp.AppendPlace(dst, &place, format.Route{Lane: route.Lane, Lanes: route.Lanes})
	if group := stamp.Group(change); group != nil {
		dst = jsontext.AppendString(append(dst, `,"group":`...), group)
	}
	if row := change.KeyRow(); row != nil && len(p.Table.Key) > 0 {
		dst = append(dst, `,"key":`...)
		dst = jsontext.QuoteFrom(p.AppendKey(dst, row), len(dst))
	}
	if len(c.omitted) > 0 {
		dst = jsontext.Close(append(append(dst, `,"omitted":{`...), c.omitted...), '}')
	}
	return dst
}

func (c *codec) AppendControl(dst []byte, _ format.Control) []byte { return dst }
