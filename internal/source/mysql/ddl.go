package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/binlog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/sqltext"
)

// adopt makes a shape the table's latest, and returns the Table that is in use if that says the same.
func (s *stream) adopt(table *gateway.Table) *gateway.Table {
	sameLabels := func(a, b gateway.Column) bool { return slices.Equal(a.Labels, b.Labels) }
	if known := s.shapes[table.TableName]; known != nil && known.SameShape(table) && slices.EqualFunc(known.Columns, table.Columns, sameLabels) {
		return known
	}
	if known := s.shapes[table.TableName]; known != nil && len(known.Columns) > 0 && len(table.Columns) == 0 {
		s.dropped[table.TableName] = true
	}
	s.shapes[table.TableName] = table
	return table
}

// admits reports whether a selected table is sent. The binlog also has tables that the user may not
// read, and sequences, which Capture does not list and no snapshot would complete. A table that
// has been sent before stays in, and one that is left out gets a snapshot once Capture lists it.
func (s *stream) admits(ctx context.Context, name gateway.TableName) (bool, error) {
	s.source.mu.Lock()
	listed := s.source.listed[name]
	s.source.mu.Unlock()
	if known := listed || s.shapes[name] != nil; known || s.refused[name] {
		return known, nil
	}
	var reason *gateway.Problem
	err := s.source.pool.With(ctx, func(conn *connect.Conn) error {
		tables, err := describe(ctx, conn, name)
		if t := tables[name]; t != nil && t.sequence {
			reason = t.unfit
		} else if t == nil && err == nil {
			err = openTable(ctx, conn, name)
			if reason, _ = errors.AsType[*gateway.Problem](err); reason != nil || errors.Is(err, source.ErrColumnsChanged) {
				return nil
			}
		}
		return err
	})
	if reason != nil {
		s.refused[name] = true
		s.source.log.Warn("a selected table's changes are left out", "table", name.String(), "reason", reason.Err.Error(), "fix", reason.Fix)
	}
	return reason == nil && err == nil, err
}

// decodeStatement appends a change for each captured table that a statement concerns.
func (s *stream) decodeStatement(ctx context.Context, r record, batch *source.Batch) error {
	q, err := binlog.ParseQuery(r.kind, r.body)
	if err != nil {
		return err
	}
	if q.Collation != 0 {
		charset, err := s.source.charsets.ofCollation(ctx, s.source.pool, q.Collation)
		if err != nil {
			return err
		}
		q.Text = charset.Append(nil, q.Text)
	}
	statement := sqltext.Classify(string(q.Text), sqltext.Session{
		Schema: string(q.Schema), SQLMode: q.SQLMode, Engine: engineOf(s.server), FoldsNames: s.server.FoldsNames,
	})
	emit := func(op gateway.Op, number int, table, previous *gateway.Table) {
		change := s.change(r.ordinal)
		change.Position.Index += uint64(number)
		change.Op, change.Table, change.Previous, change.Statement = op, table, previous, statement.Text
		if op == gateway.OpTruncate && statement.Creates {
			change.Statement = "" // a consumer that runs statements must not create the table twice
		}
		batch.Changes = append(batch.Changes, change)
	}
	switch statement.Class {
	case sqltext.Irrelevant:
		return nil
	case sqltext.Write, sqltext.Call:
		return s.refuseWrite(statement)
	case sqltext.DropSchema:
		s.dropSchema(statement.Schema, emit)
		return nil
	}
	return s.define(ctx, statement, emit)
}

type emitter func(op gateway.Op, number int, table, previous *gateway.Table)

func (s *stream) define(ctx context.Context, statement *sqltext.Statement, emit emitter) error {
	var shapes map[gateway.TableName]sqltext.Shape
	if statement.Class == sqltext.Define || statement.Class == sqltext.Drop {
		shapes = statement.Shapes(func(name gateway.TableName) *gateway.Table { return s.shapes[name] })
	}
	for number, name := range statement.Tables {
		shape, previous := shapes[name], s.shapes[name]
		if previous != nil && len(previous.Columns) == 0 {
			previous = nil
		}
		op := gateway.OpDDL
		if statement.Class == sqltext.Truncate {
			op, shape.Table = gateway.OpTruncate, previous
		}
		if !s.source.selects(name) {
			// A shadow table's shape is kept for the day that it is renamed into place.
			if delete(s.shapes, name); shape.Table != nil && len(shape.Table.Columns) > 0 && len(s.shapes) < maxLayouts {
				s.shapes[name] = shape.Table
			}
			continue
		}
		table, err := s.settle(ctx, name, shape)
		if err != nil {
			return err
		}
		if table == nil && previous == nil && statement.Class == sqltext.Unknown {
			continue // the word was no table's name
		}
		if admitted, err := s.admits(ctx, name); err != nil {
			return err
		} else if !admitted {
			continue
		}
		existed := previous != nil || s.dropped[name]
		// A table that nothing describes has been dropped or renamed since.
		table = s.adopt(cmp.Or(table, sqltext.Gone(name, engineOf(s.server))))
		if op == gateway.OpTruncate {
			previous = nil
		}
		emit(op, number, table, previous)
		switch {
		case statement.Creates && existed && (previous == nil || !statement.IfNotExists):
			// Consumers still have the rows of the table that had this name.
			emit(gateway.OpTruncate, number+1, table, nil)
		case statement.MovesRows:
			s.source.log.Warn("a statement added or removed rows without logging them; take a new snapshot of the table", "table", name.String())
		case statement.Class == sqltext.Define && len(statement.Tables) > 1 && existed && len(table.Columns) > 0:
			s.source.log.Warn("a table was replaced by RENAME; unless the new one is a copy, as in an online schema change, take a new snapshot of it", "table", name.String())
		}
	}
	return nil
}

// settle asks the catalog for what the statement does not tell. It returns nil if neither knows the table.
func (s *stream) settle(ctx context.Context, name gateway.TableName, shape sqltext.Shape) (*gateway.Table, error) {
	if shape.Table != nil && !shape.Guess {
		return shape.Table, nil
	}
	var now *described
	err := s.source.pool.With(ctx, func(conn *connect.Conn) error {
		tables, err := describe(ctx, conn, name)
		now = tables[name]
		return err
	})
	sameName := func(a, b gateway.Column) bool { return a.Name == b.Name }
	if now == nil || shape.Table != nil && !slices.EqualFunc(shape.Table.Columns, now.Columns, sameName) {
		return shape.Table, err // the catalog has moved on
	}
	return now.Table, nil
}

// capturedIn returns the captured tables of a schema that exist, as far as is known.
func (s *stream) capturedIn(schema string) (names []gateway.TableName) {
	for name, table := range s.shapes {
		if name.Schema == schema && len(table.Columns) > 0 && s.source.selects(name) {
			names = append(names, name)
		}
	}
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	for name := range s.source.listed {
		if name.Schema == schema && s.shapes[name] == nil {
			names = append(names, name)
		}
	}
	return names
}

// dropSchema numbers each table by a hash of its name, which does not depend on the other tables.
func (s *stream) dropSchema(schema string, emit emitter) {
	hash := func(name gateway.TableName) int {
		return int(crc32.ChecksumIEEE([]byte(name.Name)) >> (33 - binlog.RowBits))
	}
	names := s.capturedIn(schema)
	slices.SortFunc(names, func(a, b gateway.TableName) int { return cmp.Or(hash(a)-hash(b), compareNames(a, b)) })
	number := -1
	for _, name := range names {
		number = max(number+1, hash(name))
		previous := s.shapes[name]
		emit(gateway.OpDDL, number, s.adopt(sqltext.Gone(name, engineOf(s.server))), previous)
	}
}

// refuseWrite never quotes the statement, which holds the rows' values.
func (s *stream) refuseWrite(statement *sqltext.Statement) error {
	if i := slices.IndexFunc(statement.Tables, s.source.selects); i >= 0 {
		return s.badSetting(fmt.Errorf("a change of table %s was logged as a statement", statement.Tables[i]), "binlog_format", "ROW")
	}
	if statement.Class == sqltext.Call && len(s.capturedIn(statement.Schema)) > 0 {
		return s.badSetting(fmt.Errorf("a stored function of database %s changed tables and was logged as a statement", statement.Schema), "binlog_format", "ROW")
	}
	if !s.warned && !slices.ContainsFunc(statement.Tables, func(name gateway.TableName) bool { return systemSchema(name.Schema) }) {
		s.warned = true
		s.source.log.Warn("a connection writes to other tables with binlog_format STATEMENT or MIXED; "+
			"if a trigger, a function or a view carries such a write to a captured table, it is not seen", "transaction", s.txn.GTID.String())
	}
	return nil
}
