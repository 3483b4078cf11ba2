package mysql

import (
	"bytes"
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
	"github.com/sluice/sluice/internal/source/mysql/column"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/sqltext"
)

// Read reads a split in one statement.
func (s *Source) Read(ctx context.Context, split gateway.Split, emit func(gateway.Row) error) error {
	columns := make([]int, len(split.Table.Columns))
	for i := range columns {
		columns[i] = i
	}
	return s.scanSplit(ctx, split, columns, "", emit)
}

// Bound walks the key's index to the split's nth row.
func (s *Source) Bound(ctx context.Context, split gateway.Split, n int) (gateway.Key, error) {
	if n < 1 || len(split.Table.Key) == 0 {
		return nil, fmt.Errorf("table %s cannot be split at row %d: that needs a key, and a row from 1 up", split.Table.TableName, n)
	}
	var key gateway.Key
	found := 0
	err := s.scanSplit(ctx, split, split.Table.Key, fmt.Sprintf(" LIMIT %d, 2", n-1), func(row gateway.Row) error {
		if found++; found == 1 {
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

func badWhere(table gateway.TableName, err error) error {
	return &gateway.Problem{
		Err: fmt.Errorf("the snapshot's condition on table %s cannot be used: %w", table, err),
		Fix: "give one SQL condition that only reads, as it would stand after WHERE",
	}
}

// scanSplit passes some columns of a split's rows to emit. Its transaction holds
// the table's metadata lock, which every SELECT takes, from the look at the columns to the last row.
func (s *Source) scanSplit(ctx context.Context, split gateway.Split, columns []int, limit string, emit func(gateway.Row) error) error {
	name := split.Table.TableName
	if err := sqltext.CheckCondition(split.Where); err != nil {
		return badWhere(name, err)
	}
	return s.pool.ReadOnly(ctx, func(conn *connect.Conn) error {
		if err := openTable(ctx, conn, name); err != nil {
			return err
		}
		tables, err := describe(ctx, conn, name)
		if err != nil {
			return err
		}
		t := tables[name]
		if t == nil || !t.SameShape(split.Table) || recollated(t.Table, split.Table) {
			return fmt.Errorf("table %s: %w", name, source.ErrColumnsChanged)
		}
		speller, fields, err := s.newSpeller(ctx, conn, t, columns)
		if err != nil {
			return err
		}
		from, err := t.from(split, limit)
		if err != nil {
			return err
		}
		var emitErr error
		err = conn.Scan(ctx, selectUntil(ctx, conn.Server)+strings.Join(fields, ", ")+from, func(values [][]byte) error {
			row, err := speller.spell(values)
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
		case split.Where != "" && blamesStatement(err):
			return badWhere(name, err)
		case err != nil:
			return fmt.Errorf("reading table %s: %w", name, err)
		}
		return nil
	})
}

// blamesStatement reports whether the server refused a statement for what it says, so that it would again.
func blamesStatement(err error) bool {
	server, ok := errors.AsType[*gomysql.MyError](err)
	if !ok || len(server.State) < 2 {
		return false
	}
	switch server.Code {
	case gomysql.ER_INVALID_GROUP_FUNC_USE, gomysql.ER_CANT_AGGREGATE_2COLLATIONS, gomysql.ER_WRONG_VALUE, gomysql.ER_UNKNOWN_SYSTEM_VARIABLE,
		gomysql.ER_CANT_UPDATE_USED_TABLE_IN_SF_OR_TRG:
		return true
	}
	class := server.State[:2] // cardinality, data, read-only transaction, syntax or access
	return class == "21" || class == "22" || class == "25" || class == "42"
}

// selectUntil starts a SELECT that the server gives up soon after its caller does.
func selectUntil(ctx context.Context, server connect.Server) string {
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

// from returns a split's statement from FROM on.
func (t *described) from(split gateway.Split, limit string) (string, error) {
	text := " FROM " + quoteTable(t.TableName)
	if t.versioned {
		text += " FOR SYSTEM_TIME ALL"
	}
	conditions, err := t.rangeConditions(split.Range)
	if err != nil {
		return "", err
	}
	if strings.TrimSpace(split.Where) != "" {
		conditions = append(conditions, split.Where+"\n") // which may be served better by another index
	} else if t.index != "" {
		text += " FORCE INDEX (" + connect.Identifier(t.index) + ")"
	}
	if len(conditions) > 0 {
		text += " WHERE (" + strings.Join(conditions, ") AND (") + ")"
	}
	if len(t.Key) > 0 && (limit != "" || !t.unsorted && split.Where == "") { // whole rows are never sorted
		var order []string
		for _, i := range t.Key {
			order = append(order, connect.Identifier(t.Columns[i].Name))
		}
		text += " ORDER BY " + strings.Join(order, ", ")
	}
	return text + limit, nil
}

// speller turns the server's text into the spellings that the binlog decoder gives.
type speller struct {
	kinds    []gateway.Kind
	charsets []*column.Charset
	row      gateway.Row
	scratch  []byte
}

// newSpeller also returns the expressions to select.
func (s *Source) newSpeller(ctx context.Context, conn *connect.Conn, t *described, columns []int) (*speller, []string, error) {
	sp := &speller{row: make(gateway.Row, len(columns)), scratch: make([]byte, 0, 4<<10)}
	var fields []string
	for _, i := range columns {
		c, field := t.Columns[i], connect.Identifier(t.Columns[i].Name)
		var charset *column.Charset
		switch {
		case c.Kind == gateway.KindFloat32 || c.Kind == gateway.KindFloat64:
			field += " * 1e0" // else the server rounds to six digits, or to a declared scale
		case t.details[i].actual != "":
			field = fmt.Sprintf("CAST(%s AS BINARY(%d))", field, c.Length)
		case c.Kind == gateway.KindText || c.Kind == gateway.KindEnum || c.Kind == gateway.KindSet:
			var err error
			if charset, err = s.charsets.named(ctx, conn, t.details[i].charset); err != nil {
				return nil, nil, err
			}
		}
		sp.kinds, sp.charsets, fields = append(sp.kinds, c.Kind), append(sp.charsets, charset), append(fields, field)
	}
	return sp, fields, nil
}

func (sp *speller) spell(values [][]byte) (gateway.Row, error) {
	// When text grows, earlier values stay valid in the array that it leaves behind.
	text := sp.scratch[:0]
	for i, value := range values {
		if value == nil {
			sp.row[i] = gateway.Value{Presence: gateway.Null}
			continue
		}
		start := len(text)
		switch kind := sp.kinds[i]; kind {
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
			text = sp.charsets[i].Append(text, value)
			value = text[start:]
		case gateway.KindJSON:
			if bytes.IndexByte(value, '\n') >= 0 { // the server breaks long base64 into lines, unescaped
				value = bytes.ReplaceAll(value, []byte("\n"), []byte(`\n`))
			}
		}
		sp.row[i] = gateway.Value{Data: value[:len(value):len(value)]}
	}
	sp.scratch = text
	return sp.row, nil
}

// trimZeros undoes ZEROFILL.
func trimZeros(number []byte) []byte {
	for len(number) > 1 && number[0] == '0' && number[1] != '.' {
		number = number[1:]
	}
	return number
}

// recollated reports whether a key column sorts differently now than when the split was planned.
func recollated(now, planned *gateway.Table) bool {
	return slices.ContainsFunc(now.Key, func(i int) bool {
		return planned.Columns[i].Collation != "" && planned.Columns[i].Collation != now.Columns[i].Collation
	})
}
