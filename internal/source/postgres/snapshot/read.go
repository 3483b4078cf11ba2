// Package snapshot reads rows from tables, and orders keys as the database does.
//
// A read is one read-only statement that blocks no write, in memory that does
// not grow with the split. Go compares keys only where it is sure to agree with
// the key's index.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/postgres/connect"
	"github.com/sluice/sluice/internal/source/postgres/problem"
)

// Reader reads one database's tables. It is safe for concurrent use.
type Reader struct {
	db *connect.DB
	// publication decides which of a table's columns are read.
	publication string
	slot        string
	orders      orderCache
}

// NewReader returns a Reader of the columns that the source's publication sends.
func NewReader(db *connect.DB, config gateway.Source) *Reader {
	return &Reader{db: db, publication: config.Publication, slot: config.Slot}
}

// openTable is a table as one transaction sees it.
type openTable struct {
	conn  *pgx.Conn
	def   *catalog.Table
	types catalog.Types
	shape *gateway.Table
}

// lock takes the lock of a plain SELECT, which blocks no write, and then reads the definition.
func (r *Reader) lock(ctx context.Context, conn *pgx.Conn, name gateway.TableName) (*openTable, error) {
	table, user := connect.Quote(name.Schema, name.Name), connect.Quote(r.db.User())
	results, err := conn.PgConn().Exec(ctx,
		"LOCK TABLE ONLY "+table+" IN ACCESS SHARE MODE; SELECT "+connect.Literal(table)+"::regclass::oid").ReadAll()
	switch code := problem.SQLState(err); {
	case code == problem.CodeNoTable || code == problem.CodeNoSchema:
		return nil, fmt.Errorf("%w: table %s is gone", source.ErrColumnsChanged, name)
	case code == problem.CodeNoPrivilege:
		fix := "run: GRANT USAGE ON SCHEMA " + connect.Quote(name.Schema) + " TO " + user + "; GRANT SELECT ON " + table + " TO " + user
		return nil, problem.New(fix, "read table %s: %w", name, err)
	case err != nil:
		return nil, fmt.Errorf("lock table %s for reading: %w", name, err)
	}
	oid, err := strconv.ParseUint(string(results[1].Rows[0][0]), 10, 32)
	if err != nil {
		return nil, err
	}
	t, err := r.inspect(ctx, conn, uint32(oid), name)
	if err == nil && t.def.RowSecurity {
		return nil, problem.RowSecurity(name, user)
	}
	return t, err
}

func (r *Reader) inspect(ctx context.Context, conn *pgx.Conn, oid uint32, name gateway.TableName) (*openTable, error) {
	definitions, err := catalog.LoadTables(ctx, conn, r.publication, oid)
	if err != nil {
		return nil, err
	}
	t := &openTable{conn: conn, def: definitions[oid]}
	if t.def == nil {
		return nil, fmt.Errorf("%w: table %s is gone", source.ErrColumnsChanged, name)
	}
	t.types, err = catalog.LoadTypes(ctx, conn, t.def.TypeRefs())
	if err != nil {
		return nil, err
	}
	t.shape = t.def.Shape(t.types)
	return t, nil
}

// queryRaw passes each row's text to visit, straight from the driver's buffer.
func queryRaw(ctx context.Context, conn *pgx.Conn, query string, args [][]byte, visit func([][]byte) error) error {
	result := conn.PgConn().ExecParams(ctx, query, args, nil, nil, nil)
	for result.NextRow() {
		if err := visit(result.Values()); err != nil {
			// Reading the rest could take long. Without its socket the driver gives up at once.
			_ = conn.PgConn().Conn().Close()
			_, _ = result.Close()
			return err
		}
	}
	_, err := result.Close()
	return err
}

// selection is what a scan takes from a split's rows.
type selection struct {
	columns []string
	// unsorted spares the server the key's order.
	unsorted bool
	limit    string
}

// scan selects from a split's rows with one statement.
func (r *Reader) scan(ctx context.Context, split gateway.Split, what selection, visit func([][]byte) error) error {
	// The caller's error goes back as it is, whatever it wraps.
	var stopped error
	err := r.db.TransactLong(ctx, connect.ReadLatest, func(ctx context.Context, conn *pgx.Conn) error {
		t, err := r.lock(ctx, conn, split.Table.TableName)
		if err != nil {
			return err
		}
		if !t.fits(split) {
			return fmt.Errorf("%w: table %s", source.ErrColumnsChanged, split.Table.TableName)
		}
		from, err := t.origin(ctx, split.Part)
		if err != nil || from == nil {
			return err
		}
		order, err := t.loadKeyOrder(ctx)
		if err != nil {
			return err
		}
		conditions, args, err := order.within(split.Range)
		if err != nil {
			return err
		}
		conditions = append(conditions, from.conditions...)
		if err := order.setPath(ctx, conn); err != nil {
			return err
		}
		if split.Where != "" {
			if err := t.checkWhere(ctx, from.sql, split.Where); err != nil {
				return err
			}
			conditions = append(conditions, "(\n"+split.Where+"\n)")
		}
		quoted := make([]string, len(what.columns))
		for i, column := range what.columns {
			quoted[i] = connect.Quote(column)
		}
		query := "SELECT " + strings.Join(quoted, ", ") + " FROM " + from.sql
		if len(conditions) > 0 {
			query += " WHERE " + strings.Join(conditions, " AND ")
		}
		if len(order.parts) > 0 && !what.unsorted {
			query += " ORDER BY " + order.sortBy(order.columns(connect.Quote(t.def.Name.Name)+"."))
		}
		err = queryRaw(ctx, conn, query+what.limit, args, func(values [][]byte) error {
			stopped = visit(values)
			return stopped
		})
		if err != nil && split.Where != "" {
			err = explainWhere(err, t.def.Name)
		}
		return err
	})
	if stopped != nil {
		return stopped
	}
	return err
}

// fits reports whether the table is still the one that the split was planned for.
func (t *openTable) fits(split gateway.Split) bool {
	reordered := func(i int) bool {
		planned := split.Table.Columns[i].Collation // a table from the log has none
		return planned != "" && planned != t.shape.Columns[i].Collation
	}
	return t.shape.SameShape(split.Table) && !slices.ContainsFunc(t.shape.Key, reordered) &&
		(split.Identity == "" || split.Identity == t.def.Relation().Identity())
}

// checkWhere makes sure that a condition is one expression. It must parse without the
// parentheses that it will stand in too, so it cannot close them.
func (t *openTable) checkWhere(ctx context.Context, from, where string) error {
	statement, err := t.conn.PgConn().Prepare(ctx, "", "SELECT FROM "+from+" WHERE "+where, nil)
	if err == nil && (len(statement.ParamOIDs) > 0 || strings.ContainsRune(where, 0)) {
		return problem.New("write the values into the condition",
			"the snapshot's condition on table %s has a parameter", t.def.Name)
	}
	return explainWhere(err, t.def.Name)
}

func explainWhere(err error, table gateway.TableName) error {
	code := problem.SQLState(err)
	// Unsupported, too many rows, bad data, a write, no such schema, bad syntax or name, raised by a function.
	for _, class := range []string{"0A", "21", "22", "25", "3F", "42", "P0"} {
		if strings.HasPrefix(code, class) {
			return problem.New("give one SQL condition that only reads, such as \"id > 100\"; "+
				"qualify names from schemas other than public",
				"the snapshot's condition does not work on table %s: %w", table, err)
		}
	}
	return err
}

// Read passes a split's rows to emit, in key order.
func (r *Reader) Read(ctx context.Context, split gateway.Split, emit func(gateway.Row) error) error {
	names := make([]string, len(split.Table.Columns))
	for i, column := range split.Table.Columns {
		names[i] = column.Name
	}
	row := make(gateway.Row, len(names))
	return r.scan(ctx, split, selection{columns: names}, func(values [][]byte) error {
		for i, data := range values {
			row[i] = gateway.Value{Data: data}
			if data == nil {
				row[i].Presence = gateway.Null
			}
		}
		return emit(row)
	})
}

// Bound returns the key of the split's nth row, or nil if no row follows that one.
func (r *Reader) Bound(ctx context.Context, split gateway.Split, n int) (gateway.Key, error) {
	if n < 1 || len(split.Table.Key) == 0 {
		return nil, errors.New("a bound needs a table with a key, and counts rows from 1")
	}
	var key gateway.Key
	rows := 0
	what := selection{columns: catalog.KeyNames(split.Table), limit: fmt.Sprintf(" OFFSET %d LIMIT 2", n-1)}
	err := r.scan(ctx, split, what, func(values [][]byte) error {
		rows++
		if rows == 1 {
			for _, data := range values {
				key = append(key, append([]byte{}, data...))
			}
		}
		return nil
	})
	if err != nil || rows < 2 {
		return nil, err
	}
	return key, nil
}

// HasRows reports whether a read of the split would find a row.
func (r *Reader) HasRows(ctx context.Context, split gateway.Split) (found bool, err error) {
	err = r.scan(ctx, split, selection{unsorted: true, limit: " LIMIT 1"}, func([][]byte) error {
		found = true
		return nil
	})
	return found, err
}
