// Package snapshot reads rows from tables, and orders keys as the server does.
//
// A read is one read-only statement, in memory that does not grow with the split,
// and spells each value as the binlog's decoder does.
package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/catalog"
	"github.com/sluice/sluice/internal/source/mysql/column"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/sqltext"
)

// Reader reads one server's tables. It is safe for concurrent use.
type Reader struct {
	pool     *connect.Pool
	charsets *catalog.Charsets
}

// NewReader returns a Reader that converts text to UTF-8 with charsets.
func NewReader(pool *connect.Pool, charsets *catalog.Charsets) *Reader {
	return &Reader{pool: pool, charsets: charsets}
}

// Read reads a split in one statement.
func (r *Reader) Read(ctx context.Context, split gateway.Split, emit func(gateway.Row) error) error {
	columns := make([]int, len(split.Table.Columns))
	for i := range columns {
		columns[i] = i
	}
	return r.scanSplit(ctx, split, columns, "", emit)
}

// anyRow is the limit of a statement that needs no order.
const anyRow = " LIMIT 1"

// HasRows reports whether a read of the split would find a row.
func (r *Reader) HasRows(ctx context.Context, split gateway.Split) (found bool, err error) {
	err = r.scanSplit(ctx, split, nil, anyRow, func(gateway.Row) error {
		found = true
		return nil
	})
	return found, err
}

// Bound walks the key's index to the split's nth row.
func (r *Reader) Bound(ctx context.Context, split gateway.Split, n int) (gateway.Key, error) {
	if len(split.Table.Key) == 0 {
		return nil, nil
	}
	var key gateway.Key
	found := 0
	err := r.scanSplit(ctx, split, split.Table.Key, fmt.Sprintf(" LIMIT %d, 2", n-1), func(row gateway.Row) error {
		found++
		if found == 1 {
			for _, value := range row {
				key = append(key, append([]byte{}, value.Data...))
			}
		}
		return nil
	})
	if err != nil || found < 2 {
		return nil, err
	}
	return key, nil
}

func whereProblem(table gateway.TableName, err error) error {
	return &gateway.Problem{
		Err: fmt.Errorf("the snapshot's condition on table %s cannot be used: %w", table, err),
		Fix: "give one SQL condition that only reads, as it would stand after WHERE",
	}
}

// scanSplit passes some columns of a split's rows to emit. Its transaction holds
// the table's metadata lock, which every SELECT takes, from the look at the columns to the last row.
func (r *Reader) scanSplit(
	ctx context.Context, split gateway.Split, columns []int, limit string, emit func(gateway.Row) error,
) error {
	name := split.Table.TableName
	if err := sqltext.CheckCondition(split.Where); err != nil {
		return whereProblem(name, err)
	}
	return r.pool.ReadOnly(ctx, func(conn *connect.Conn) error {
		if err := catalog.OpenTable(ctx, conn, name); err != nil {
			return err
		}
		tables, err := catalog.Describe(ctx, conn, name)
		if err != nil {
			return err
		}
		t := tables[name]
		if t == nil || !t.SameShape(split.Table) || collationChanged(t.Table, split.Table) {
			return fmt.Errorf("table %s: %w", name, source.ErrColumnsChanged)
		}
		formatter, fields, err := r.newFormatter(ctx, conn, t, columns)
		if err != nil {
			return err
		}
		from, err := fromClause(t, split, limit)
		if err != nil {
			return err
		}
		var emitErr error
		err = conn.Scan(ctx, selectWithTimeout(ctx, conn.Server)+cmp.Or(strings.Join(fields, ", "), "1")+from, func(values [][]byte) error {
			row, err := formatter.format(values[:len(columns)])
			if err == nil {
				emitErr = emit(row)
			}
			return errors.Join(err, emitErr)
		})
		switch {
		case emitErr != nil:
			return emitErr
		case connect.Code(err) == gomysql.ER_TABLE_DEF_CHANGED:
			return fmt.Errorf("table %s: %w", name, source.ErrColumnsChanged)
		case split.Where != "" && isStatementError(err):
			return whereProblem(name, err)
		case err != nil:
			return fmt.Errorf("reading table %s: %w", name, err)
		}
		return nil
	})
}

// isStatementError reports whether the server refused a statement for what it says, so that it would again.
func isStatementError(err error) bool {
	server, ok := errors.AsType[*gomysql.MyError](err)
	if !ok || len(server.State) < 2 {
		return false
	}
	switch server.Code {
	case gomysql.ER_INVALID_GROUP_FUNC_USE, gomysql.ER_CANT_AGGREGATE_2COLLATIONS,
		gomysql.ER_WRONG_VALUE, gomysql.ER_UNKNOWN_SYSTEM_VARIABLE,
		gomysql.ER_CANT_UPDATE_USED_TABLE_IN_SF_OR_TRG:
		return true
	}
	class := server.State[:2] // cardinality, data, read-only transaction, syntax or access
	return class == "21" || class == "22" || class == "25" || class == "42"
}

// selectWithTimeout starts a SELECT that the server gives up soon after its caller does.
func selectWithTimeout(ctx context.Context, server connect.Server) string {
	deadline, limited := ctx.Deadline()
	seconds := int(max(time.Until(deadline), 0)/time.Second) + 2
	switch {
	case !limited || seconds > 24*60*60:
		return "SELECT "
	case server.MariaDB:
		return fmt.Sprintf("SET STATEMENT max_statement_time = %d FOR SELECT ", seconds)
	}
	return fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */ ", seconds*1000)
}

// fromClause returns a split's statement from FROM on.
func fromClause(t *catalog.Table, split gateway.Split, limit string) (string, error) {
	text := " FROM " + connect.QuoteTable(t.TableName)
	if t.Versioned {
		text += " FOR SYSTEM_TIME ALL"
	}
	conditions, err := rangeConditions(t, split.Range)
	if err != nil {
		return "", err
	}
	if strings.TrimSpace(split.Where) != "" {
		conditions = append(conditions, split.Where+"\n") // which may be served better by another index
	} else if t.KeyIndex != "" {
		text += " FORCE INDEX (" + connect.Identifier(t.KeyIndex) + ")"
	}
	if len(conditions) > 0 {
		text += " WHERE (" + strings.Join(conditions, ") AND (") + ")"
	}
	if len(t.Key) > 0 && limit != anyRow && (limit != "" || !t.Unsorted && split.Where == "") { // whole rows are never sorted
		var order []string
		for _, i := range t.Key {
			order = append(order, connect.Identifier(t.Columns[i].Name))
		}
		text += " ORDER BY " + strings.Join(order, ", ")
	}
	return text + limit, nil
}

// formatter turns the server's text into the spellings that the binlog decoder gives.
type formatter struct {
	kinds    []gateway.Kind
	charsets []*column.Charset
	row      gateway.Row
	scratch  []byte
}

// newFormatter also returns the expressions to select.
func (r *Reader) newFormatter(
	ctx context.Context, conn *connect.Conn, t *catalog.Table, columns []int,
) (*formatter, []string, error) {
	f := &formatter{row: make(gateway.Row, len(columns)), scratch: make([]byte, 0, 4<<10)}
	var fields []string
	for _, i := range columns {
		c, field := t.Columns[i], connect.Identifier(t.Columns[i].Name)
		var charset *column.Charset
		switch {
		case c.Kind == gateway.KindFloat32 || c.Kind == gateway.KindFloat64:
			field += " * 1e0" // else the server rounds to six digits, or to a declared scale
		case t.Details[i].RealType != "":
			field = fmt.Sprintf("CAST(%s AS BINARY(%d))", field, c.Length)
		case c.Kind == gateway.KindText || c.Kind == gateway.KindEnum || c.Kind == gateway.KindSet:
			var err error
			charset, err = r.charsets.Named(ctx, conn, t.Details[i].Charset)
			if err != nil {
				return nil, nil, err
			}
		}
		f.kinds, f.charsets, fields = append(f.kinds, c.Kind), append(f.charsets, charset), append(fields, field)
	}
	return f, fields, nil
}

func (f *formatter) format(values [][]byte) (gateway.Row, error) {
	// When text grows, earlier values stay valid in the array that it leaves behind.
	text := f.scratch[:0]
	for i, value := range values {
		if value == nil {
			f.row[i] = gateway.Value{Presence: gateway.Null}
			continue
		}
		start := len(text)
		switch kind := f.kinds[i]; kind {
		case gateway.KindUint, gateway.KindDecimal, gateway.KindYear:
			value = trimZeros(value)
		case gateway.KindFloat32, gateway.KindFloat64:
			f, err := strconv.ParseFloat(string(value), 64)
			if err != nil {
				return nil, errors.New("the server sent a floating-point number that cannot be read")
			}
			if kind == gateway.KindFloat32 {
				text = column.AppendFloat(text, f, 32)
			} else {
				text = column.AppendFloat(text, f, 64)
			}
			value = text[start:]
		case gateway.KindVector:
			text = column.AppendVector(text, value)
			value = text[start:]
		case gateway.KindText, gateway.KindEnum, gateway.KindSet:
			text = f.charsets[i].Append(text, value)
			value = text[start:]
		case gateway.KindJSON:
			if bytes.IndexByte(value, '\n') >= 0 { // the server breaks long base64 into lines, unescaped
				value = bytes.ReplaceAll(value, []byte("\n"), []byte(`\n`))
			}
		}
		f.row[i] = gateway.Value{Data: value[:len(value):len(value)]}
	}
	f.scratch = text
	return f.row, nil
}

// trimZeros undoes ZEROFILL.
func trimZeros(number []byte) []byte {
	for len(number) > 1 && number[0] == '0' && number[1] != '.' {
		number = number[1:]
	}
	return number
}

// collationChanged reports whether a key column sorts differently now than when the split was planned.
func collationChanged(now, planned *gateway.Table) bool {
	return slices.ContainsFunc(now.Key, func(i int) bool {
		return planned.Columns[i].Collation != "" && planned.Columns[i].Collation != now.Columns[i].Collation
	})
}
