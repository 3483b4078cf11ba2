package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
)

var errAmbiguous = errors.New("make the same change in the copy, and start again")

// positionColumn holds the position of each row's last event.
const positionColumn = "sluice_position"

// table is a table of the copy, without its positionColumn.
type table struct {
	quoted  string
	columns map[string]column
}

type column struct {
	Name, Type string
	// IsJSON is set for arrays and JSON, whose values arrive as JSON text.
	IsJSON bool
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

func (r *replica) table(ctx context.Context, tx pgx.Tx, name gateway.TableName) (table, error) {
	if t, ok := r.tables[name]; ok {
		return t, nil
	}
	t := table{quoted: quote(name.Schema) + "." + quote(name.Name), columns: map[string]column{}}
	rows, _ := tx.Query(ctx, `select attname, format_type(atttypid, atttypmod), typcategory = 'A' or typname in ('json', 'jsonb')
		from pg_attribute join pg_type on pg_type.oid = atttypid
		where attrelid = $1::text::regclass and attnum > 0 and not attisdropped`, t.quoted) // CollectRows reports the error
	columns, err := pgx.CollectRows(rows, pgx.RowToStructByPos[column])
	if err != nil {
		return t, fmt.Errorf("read the columns of %s, which must exist in the copy: %w", name, err)
	}
	for _, c := range columns {
		t.columns[c.Name] = c
	}
	if _, ok := t.columns[positionColumn]; !ok {
		if _, err := tx.Exec(ctx, "alter table "+t.quoted+" add "+positionColumn+` text collate "C" not null default ''`); err != nil {
			return t, err
		}
	}
	delete(t.columns, positionColumn)
	r.tables[name] = t
	return t, nil
}

func (r *replica) change(ctx context.Context, tx pgx.Tx, event consumer.Event) error {
	if event.Op.IsMarker() && event.SweepBelow == (gateway.Position{}) {
		return nil
	}
	t, err := r.table(ctx, tx, event.Table)
	switch {
	case err != nil:
	case event.Op == gateway.OpSnapshotEnd:
		_, err = tx.Exec(ctx, "delete from "+t.quoted+" where "+positionColumn+" < $1", event.SweepBelow.String())
	case event.Op == gateway.OpDDL:
		delete(r.tables, event.Table)
		err = t.reshape(ctx, tx, event.Columns)
	case event.Op == gateway.OpTruncate:
		_, err = tx.Exec(ctx, "truncate "+t.quoted)
	case len(event.Key) == 0:
		err = errors.New("it has no primary key")
	default:
		err = t.write(ctx, tx, event)
	}
	if err != nil {
		return fmt.Errorf("table %s: %w", event.Table, err)
	}
	return nil
}

// write upserts or deletes a row. Postgres converts the values, which travel as one JSON parameter.
func (t table) write(ctx context.Context, tx pgx.Tx, event consumer.Event) error {
	row := maps.Clone(event.After)
	if event.Op == gateway.OpDelete {
		row = event.Key
	} else {
		row[positionColumn] = event.Position.String()
	}
	values := map[string]any{}
	var names, key, updates []string
	for _, name := range slices.Sorted(maps.Keys(row)) {
		value := row[name]
		switch v := value.(type) {
		case []byte:
			value = fmt.Sprintf(`\x%x`, v)
		case string:
			if v == consumer.Unavailable {
				continue
			}
			if t.columns[name].IsJSON {
				value = json.RawMessage(v)
			}
		}
		values[name], names, updates = value, append(names, quote(name)), append(updates, quote(name)+" = excluded."+quote(name))
		if _, ok := event.Key[name]; ok {
			key = append(key, quote(name))
		}
	}
	list := func(items []string) string { return strings.Join(items, ", ") }
	selected := fmt.Sprintf("select %s from json_populate_record(null::%s, $1)", list(names), t.quoted)
	statement := fmt.Sprintf("insert into %s (%s) overriding system value %s on conflict (%s) do update set %s", t.quoted, list(names), selected, list(key), list(updates))
	if event.Op == gateway.OpDelete {
		statement = fmt.Sprintf("delete from %s where (%s) = (%s)", t.quoted, list(key), selected)
	}
	_, err := tx.Exec(ctx, statement, values)
	return err
}

// reshape goes by the new columns and never runs the event's statement, which
// shows a renamed column as one dropped and one added, and so would empty it.
func (t table) reshape(ctx context.Context, tx pgx.Tx, columns []consumer.Column) error {
	dropped := maps.Clone(t.columns)
	var changes []string
	for _, c := range columns {
		had, ok := t.columns[c.Name]
		if delete(dropped, c.Name); ok && had.Type != c.Type {
			return fmt.Errorf("column %s changed from %s to %s: %w", c.Name, had.Type, c.Type, errAmbiguous)
		}
		if ok {
			continue
		}
		// The cast fails unless the text is a type's name and nothing more.
		if _, err := tx.Exec(ctx, "select $1::text::regtype", c.Type); err != nil {
			return err
		}
		changes = append(changes, "add "+quote(c.Name)+" "+c.Type)
	}
	if len(changes) > 0 && len(dropped) > 0 {
		return fmt.Errorf("columns %v have gone and others have come, which may be a rename: %w", slices.Sorted(maps.Keys(dropped)), errAmbiguous)
	}
	for name := range dropped {
		changes = append(changes, "drop "+quote(name))
	}
	for _, change := range changes {
		if _, err := tx.Exec(ctx, "alter table "+t.quoted+" "+change); err != nil {
			return err
		}
	}
	return nil
}
