package replication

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
	"github.com/sluice/sluice/internal/source/mysql/catalog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/sqltext"
)

// setShape records a table's latest shape. If that equals the known one, it returns the known Table instead.
func (s *Stream) setShape(table *gateway.Table) *gateway.Table {
	sameLabels := func(a, b gateway.Column) bool { return slices.Equal(a.Labels, b.Labels) }
	known := s.shapes[table.TableName]
	if known != nil && known.SameShape(table) && slices.EqualFunc(known.Columns, table.Columns, sameLabels) {
		return known
	}
	if known != nil && len(known.Columns) > 0 && len(table.Columns) == 0 {
		s.dropped[table.TableName] = true
	}
	s.shapes[table.TableName] = table
	return table
}

// shouldSend reports whether a selected table is sent. The binlog also has tables that the user may not
// read, and sequences, which Capture does not list and no snapshot would complete. A table that
// has been sent before stays in, and one that is left out gets a snapshot once Capture lists it.
func (s *Stream) shouldSend(ctx context.Context, name gateway.TableName) (bool, error) {
	s.client.mu.Lock()
	listed := s.client.listed[name]
	s.client.mu.Unlock()
	if known := listed || s.shapes[name] != nil; known || s.leftOut[name] {
		return known, nil
	}
	var reason *gateway.Problem
	err := s.client.pool.With(ctx, func(conn *connect.Conn) error {
		tables, err := catalog.Describe(ctx, conn, name)
		if t := tables[name]; t != nil && t.Sequence {
			reason = t.Problem
		} else if t == nil && err == nil {
			err = catalog.OpenTable(ctx, conn, name)
			reason, _ = errors.AsType[*gateway.Problem](err)
			if reason != nil || errors.Is(err, source.ErrColumnsChanged) {
				return nil
			}
		}
		return err
	})
	if reason != nil {
		s.leftOut[name] = true
		s.client.log.Warn("a selected table's changes are left out", "table", name.String(),
			"reason", reason.Err.Error(), "fix", reason.Fix)
	}
	return reason == nil && err == nil, err
}

// decodeStatement appends a change for each captured table that a statement concerns.
func (s *Stream) decodeStatement(ctx context.Context, r record, batch *source.Batch) error {
	q, err := binlog.ParseQuery(r.kind, r.body)
	if err != nil {
		return err
	}
	if q.Collation != 0 {
		charset, err := s.client.charsets.OfCollation(ctx, s.client.pool, q.Collation)
		if err != nil {
			return err
		}
		q.Text = charset.Append(nil, q.Text)
	}
	statement := sqltext.Classify(string(q.Text), sqltext.Session{
		Schema: string(q.Schema), SQLMode: q.SQLMode, Engine: connect.EngineOf(s.server), FoldsNames: s.server.FoldsNames,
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
		return s.checkLoggedWrite(statement)
	case sqltext.DropSchema:
		s.dropSchema(statement.Schema, emit)
		return nil
	}
	return s.emitDDL(ctx, statement, emit)
}

type emitter func(op gateway.Op, number int, table, previous *gateway.Table)

func (s *Stream) emitDDL(ctx context.Context, statement *sqltext.Statement, emit emitter) error {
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
		if !s.client.selects(name) {
			// A shadow table's shape is kept for the day that it is renamed into place.
			delete(s.shapes, name)
			if shape.Table != nil && len(shape.Table.Columns) > 0 && len(s.shapes) < maxLayouts {
				s.shapes[name] = shape.Table
			}
			continue
		}
		table, err := s.resolveShape(ctx, name, shape)
		if err != nil {
			return err
		}
		if table == nil && previous == nil && statement.Class == sqltext.Unknown {
			continue // the word was no table's name
		}
		send, err := s.shouldSend(ctx, name)
		if err != nil {
			return err
		}
		if !send {
			continue
		}
		existed := previous != nil || s.dropped[name]
		// A table that nothing describes has been dropped or renamed since.
		table = s.setShape(cmp.Or(table, sqltext.Gone(name, connect.EngineOf(s.server))))
		if op == gateway.OpTruncate {
			previous = nil
		}
		emit(op, number, table, previous)
		switch {
		case statement.Creates && existed && (previous == nil || !statement.IfNotExists):
			// Consumers still have the rows of the table that had this name.
			emit(gateway.OpTruncate, number+1, table, nil)
		case statement.MovesRows:
			s.client.log.Warn("a statement added or removed rows without logging them; take a new snapshot of the table",
				"table", name.String())
		case statement.Class == sqltext.Define && len(statement.Tables) > 1 && existed && len(table.Columns) > 0:
			s.client.log.Warn("a table was replaced by RENAME; "+
				"unless the new one is a copy, as in an online schema change, take a new snapshot of it", "table", name.String())
		}
	}
	return nil
}

// resolveShape asks the catalog for what the statement does not tell. It returns nil if neither knows the table.
func (s *Stream) resolveShape(ctx context.Context, name gateway.TableName, shape sqltext.Shape) (*gateway.Table, error) {
	if shape.Table != nil && !shape.Guess {
		return shape.Table, nil
	}
	var now *catalog.Table
	err := s.client.pool.With(ctx, func(conn *connect.Conn) error {
		tables, err := catalog.Describe(ctx, conn, name)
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
func (s *Stream) capturedIn(schema string) (names []gateway.TableName) {
	for name, table := range s.shapes {
		if name.Schema == schema && len(table.Columns) > 0 && s.client.selects(name) {
			names = append(names, name)
		}
	}
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	for name := range s.client.listed {
		if name.Schema == schema && s.shapes[name] == nil {
			names = append(names, name)
		}
	}
	return names
}

// dropSchema numbers each table by a hash of its name, which does not depend on the other tables.
func (s *Stream) dropSchema(schema string, emit emitter) {
	hash := func(name gateway.TableName) int {
		return int(crc32.ChecksumIEEE([]byte(name.Name)) >> (33 - binlog.RowBits))
	}
	names := s.capturedIn(schema)
	slices.SortFunc(names, func(a, b gateway.TableName) int { return cmp.Or(hash(a)-hash(b), catalog.CompareNames(a, b)) })
	number := -1
	for _, name := range names {
		number = max(number+1, hash(name))
		previous := s.shapes[name]
		emit(gateway.OpDDL, number, s.setShape(sqltext.Gone(name, connect.EngineOf(s.server))), previous)
	}
}

// checkLoggedWrite never quotes the statement, which holds the rows' values.
func (s *Stream) checkLoggedWrite(statement *sqltext.Statement) error {
	if i := slices.IndexFunc(statement.Tables, s.client.selects); i >= 0 {
		return s.badSetting(fmt.Errorf("a change of table %s was logged as a statement", statement.Tables[i]),
			"binlog_format", "ROW")
	}
	if statement.Class == sqltext.Call && len(s.capturedIn(statement.Schema)) > 0 {
		return s.badSetting(fmt.Errorf("a stored function of database %s changed tables and was logged as a statement",
			statement.Schema), "binlog_format", "ROW")
	}
	isSystem := func(name gateway.TableName) bool { return catalog.SystemSchema(name.Schema) }
	if !s.warnedOfStatements && !slices.ContainsFunc(statement.Tables, isSystem) {
		s.warnedOfStatements = true
		s.client.log.Warn("a connection writes to other tables with binlog_format STATEMENT or MIXED; "+
			"if a trigger, a function or a view carries such a write to a captured table, it is not seen",
			"transaction", s.txn.GTID.String())
	}
	return nil
}
