package postgres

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
)

// openTable is a table as one transaction sees it.
type openTable struct {
	conn  *pgx.Conn
	def   *definition
	types typeSet
	shape *gateway.Table
}

// lock takes the lock of a plain SELECT, which blocks no write, and then reads the definition.
func (s *Source) lock(ctx context.Context, conn *pgx.Conn, name gateway.TableName) (*openTable, error) {
	table, user := quote(name.Schema, name.Name), quote(s.login.Load().User)
	results, err := conn.PgConn().Exec(ctx, "LOCK TABLE ONLY "+table+" IN ACCESS SHARE MODE; SELECT "+literal(table)+"::regclass::oid").ReadAll()
	switch code := sqlState(err); {
	case code == codeNoTable || code == codeNoSchema:
		return nil, fmt.Errorf("%w: table %s is gone", source.ErrColumnsChanged, name)
	case code == codeNoPrivilege:
		return nil, problem("run: GRANT USAGE ON SCHEMA "+quote(name.Schema)+" TO "+user+"; GRANT SELECT ON "+table+" TO "+user, "read table %s: %w", name, err)
	case err != nil:
		return nil, fmt.Errorf("lock table %s for reading: %w", name, err)
	}
	oid, err := strconv.ParseUint(string(results[1].Rows[0][0]), 10, 32)
	if err != nil {
		return nil, err
	}
	t, err := s.inspect(ctx, conn, uint32(oid), name)
	if err == nil && t.def.rowSecurity {
		return nil, hiddenRows(name, user)
	}
	return t, err
}

func (s *Source) inspect(ctx context.Context, conn *pgx.Conn, oid uint32, name gateway.TableName) (*openTable, error) {
	definitions, err := s.loadDefinitions(ctx, conn, oid)
	if err != nil {
		return nil, err
	}
	t := &openTable{conn: conn, def: definitions[oid]}
	if t.def == nil {
		return nil, fmt.Errorf("%w: table %s is gone", source.ErrColumnsChanged, name)
	}
	if t.types, err = loadTypes(ctx, conn, t.def.typeRefs()); err != nil {
		return nil, err
	}
	t.shape = t.def.shape(t.types)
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

// scan selects columns of a split's rows, in key order, with one statement.
func (s *Source) scan(ctx context.Context, split gateway.Split, columns []string, limit string, visit func([][]byte) error) error {
	// The caller's error goes back as it is, whatever it wraps.
	var stopped error
	err := s.transact(ctx, s.reads, readLatest, func(ctx context.Context, conn *pgx.Conn) error {
		t, err := s.lock(ctx, conn, split.Table.TableName)
		if err != nil {
			return err
		}
		reordered := func(i int) bool {
			planned := split.Table.Columns[i].Collation // a table from the log has none
			return planned != "" && planned != t.shape.Columns[i].Collation
		}
		if !t.shape.SameShape(split.Table) || slices.ContainsFunc(t.shape.Key, reordered) {
			return fmt.Errorf("%w: table %s", source.ErrColumnsChanged, split.Table.TableName)
		}
		order, err := t.order(ctx)
		if err != nil {
			return err
		}
		conditions, args, err := order.within(split.Range)
		if err != nil {
			return err
		}
		if err := order.setPath(ctx, conn); err != nil {
			return err
		}
		if split.Where != "" {
			if err := t.vet(ctx, split.Where); err != nil {
				return err
			}
			conditions = append(conditions, "(\n"+split.Where+"\n)")
		}
		quoted := make([]string, len(columns))
		for i, column := range columns {
			quoted[i] = quote(column)
		}
		query := "SELECT " + strings.Join(quoted, ", ") + " FROM " + t.def.from()
		if len(conditions) > 0 {
			query += " WHERE " + strings.Join(conditions, " AND ")
		}
		if len(order.parts) > 0 {
			query += " ORDER BY " + order.sortBy(order.columns(t.def.sql+"."))
		}
		err = queryRaw(ctx, conn, query+limit, args, func(values [][]byte) error {
			stopped = visit(values)
			return stopped
		})
		if err != nil && split.Where != "" {
			err = blameWhere(err, t.def.name)
		}
		return err
	})
	if stopped != nil {
		return stopped
	}
	return err
}

// vet makes sure that a condition is one expression. It must parse without the
// parentheses that it will stand in too, so it cannot close them.
func (t *openTable) vet(ctx context.Context, where string) error {
	statement, err := t.conn.PgConn().Prepare(ctx, "", "SELECT FROM "+t.def.from()+" WHERE "+where, nil)
	if err == nil && (len(statement.ParamOIDs) > 0 || strings.ContainsRune(where, 0)) {
		return problem("write the values into the condition", "the snapshot's condition on table %s has a parameter", t.def.name)
	}
	return blameWhere(err, t.def.name)
}

func blameWhere(err error, table gateway.TableName) error {
	code := sqlState(err)
	// Unsupported, too many rows, bad data, a write, no such schema, bad syntax or name, raised by a function.
	for _, class := range []string{"0A", "21", "22", "25", "3F", "42", "P0"} {
		if strings.HasPrefix(code, class) {
			return problem("give one SQL condition that only reads, such as \"id > 100\"; qualify names from schemas other than public",
				"the snapshot's condition does not work on table %s: %w", table, err)
		}
	}
	return err
}

// Read passes a split's rows to emit, in key order.
func (s *Source) Read(ctx context.Context, split gateway.Split, emit func(gateway.Row) error) error {
	names := make([]string, len(split.Table.Columns))
	for i, column := range split.Table.Columns {
		names[i] = column.Name
	}
	row := make(gateway.Row, len(names))
	return s.scan(ctx, split, names, "", func(values [][]byte) error {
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
func (s *Source) Bound(ctx context.Context, split gateway.Split, n int) (gateway.Key, error) {
	if n < 1 || len(split.Table.Key) == 0 {
		return nil, errors.New("a bound needs a table with a key, and counts rows from 1")
	}
	var key gateway.Key
	rows := 0
	err := s.scan(ctx, split, keyNames(split.Table), fmt.Sprintf(" OFFSET %d LIMIT 2", n-1), func(values [][]byte) error {
		if rows++; rows == 1 {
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
