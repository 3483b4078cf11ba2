package sqltext

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	tidb "github.com/pingcap/tidb/pkg/parser/mysql"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's literals, without the rest of TiDB
	"github.com/pingcap/tidb/pkg/parser/types"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/column"
)

// Shape is a table after a statement.
type Shape struct {
	// Table is nil if the statement does not tell, and has no columns if the table is gone.
	Table *gateway.Table
	// Guess says that the names are right, while the key or a type may not be.
	Guess bool
}

// Shapes works out what a Define or a Drop makes of its tables. Before returns a table's earlier shape, or nil.
func (s *Statement) Shapes(before func(gateway.TableName) *gateway.Table) map[gateway.TableName]Shape {
	after := map[gateway.TableName]Shape{}
	if s.Class == Drop {
		for _, name := range s.Tables {
			after[name] = Shape{Table: Gone(name, s.session.Engine)}
		}
		return after
	}
	current := func(name gateway.TableName) Shape {
		if shape, changed := after[name]; changed {
			return shape
		}
		if table := before(name); table != nil && len(table.Columns) > 0 {
			return Shape{Table: table}
		}
		return Shape{}
	}
	switch node := s.parse().(type) {
	case *ast.CreateIndexStmt:
		shape := current(s.name(node.Table))
		after[s.name(node.Table)] = Shape{Table: shape.Table, Guess: shape.Table != nil && len(shape.Table.Key) == 0}
	case *ast.DropIndexStmt:
		after[s.name(node.Table)] = Shape{Table: current(s.name(node.Table)).Table, Guess: true}
	case *ast.CreateTableStmt:
		name := s.name(node.Table)
		if existing := current(name); node.IfNotExists && existing.Table != nil {
			after[name] = existing
		} else if node.ReferTable != nil {
			after[name] = current(s.name(node.ReferTable)).named(name)
		} else {
			e := s.edit(Gone(name, s.session.Engine))
			e.add(node.Cols, node.Constraints, nil)
			e.options(node.Options)
			shape := e.shape()
			// Without a unique index, a new table that declares no key has none.
			shape.Guess = shape.Guess && (e.guess || s.tokens.find("UNIQUE", "SERIAL") >= 0)
			after[name] = shape
		}
	case *ast.AlterTableStmt:
		name := s.name(node.Table)
		if table := current(name).Table; table != nil {
			e := s.edit(table)
			e.alter(node.Specs)
			after[name] = e.shape()
		}
	default:
		if s.alter != nil {
			after[s.alter.table] = Shape{}
		}
	}
	for _, step := range s.steps {
		if step.Kind == source.Renamed {
			after[step.Table] = current(step.From).named(step.Table)
		}
	}
	for _, name := range s.Tables {
		if s.Removes(name) {
			after[name] = Shape{Table: Gone(name, s.session.Engine)}
		}
	}
	return after
}

// Gone returns the shape of a table that does not exist.
func Gone(name gateway.TableName, engine gateway.Engine) *gateway.Table {
	return &gateway.Table{TableName: name, Engine: engine, Database: name.Schema}
}

func (s Shape) named(name gateway.TableName) Shape {
	if s.Table != nil {
		table := *s.Table
		table.TableName, table.Database = name, name.Schema
		s.Table = &table
	}
	return s
}

func (s *Statement) name(table *ast.TableName) gateway.TableName {
	return s.session.table(table.Schema.O, table.Name.O)
}

// parse returns nil for what the parser rejects.
func (s *Statement) parse() (node ast.StmtNode) {
	defer func() {
		if recover() != nil { // the stream must outlive a fault in the parser
			node = nil
		}
	}()
	p := parser.New()
	p.SetSQLMode(tidb.SQLMode(s.session.SQLMode & (modeRealAsFloat | modeANSIQuotes | modeNoBackslashEscapes)))
	p.SetMariaDB(s.session.Engine == gateway.MariaDB)
	node, err := p.ParseOneStmt(strings.TrimSuffix(s.Text, " START TRANSACTION"), "", "")
	if err != nil {
		return nil
	}
	return node
}

// editor applies a statement's clauses to a copy of a table.
type editor struct {
	table         gateway.Table
	key           []string
	guess, failed bool
}

func (s *Statement) edit(table *gateway.Table) *editor {
	e := &editor{table: *table, guess: s.tokens.find("VERSIONING") >= 0}
	e.table.Columns = slices.Clone(table.Columns)
	for _, index := range table.Key {
		e.key = append(e.key, table.Columns[index].Name)
	}
	return e
}

func (e *editor) index(name string) int {
	return slices.IndexFunc(e.table.Columns, func(c gateway.Column) bool { return strings.EqualFold(c.Name, name) })
}

func (e *editor) shape() Shape {
	e.table.Key = nil
	for _, name := range e.key {
		e.table.Key = append(e.table.Key, e.index(name))
	}
	if e.failed || len(e.table.Columns) == 0 || slices.Contains(e.table.Key, -1) {
		return Shape{}
	}
	// Without a primary key, a unique one over NOT NULL columns takes its place.
	return Shape{Table: &e.table, Guess: e.guess || len(e.key) == 0}
}

func (e *editor) options(options []*ast.TableOption) {
	for _, option := range options {
		// Another character set can turn TEXT into MEDIUMTEXT or BLOB.
		e.guess = e.guess || option.Tp == ast.TableOptionCharset && (option.UintValue == ast.TableOptionCharsetWithConvertTo || option.StrValue == "binary")
	}
}

// alter follows the server: clauses name columns as they were before the
// statement, and are applied first; positions and new keys use the new names.
func (e *editor) alter(specs []*ast.AlterTableSpec) {
	old, oldKey := *e, slices.Clone(e.key)
	old.table.Columns = slices.Clone(e.table.Columns)
	for _, spec := range specs {
		var was string
		switch spec.Tp {
		case ast.AlterTableDropColumn, ast.AlterTableChangeColumn, ast.AlterTableRenameColumn:
			was = spec.OldColumnName.Name.O
		case ast.AlterTableModifyColumn:
			was = spec.NewColumns[0].Name.Name.O
		default:
			continue
		}
		i := old.index(was)
		if i < 0 {
			e.failed = e.failed || !spec.IfExists
			continue
		}
		switch c := &e.table.Columns[i]; spec.Tp {
		case ast.AlterTableDropColumn:
			c.Name = ""
		case ast.AlterTableRenameColumn:
			c.Name = spec.NewColumnName.Name.O
		default:
			*c = e.column(spec.NewColumns[0])
		}
		if k := slices.Index(oldKey, old.table.Columns[i].Name); k >= 0 {
			e.key[k] = e.table.Columns[i].Name
		}
	}
	e.table.Columns = slices.DeleteFunc(e.table.Columns, func(c gateway.Column) bool { return c.Name == "" })
	e.key = slices.DeleteFunc(e.key, func(name string) bool { return name == "" })
	for _, spec := range specs {
		if spec.Tp == ast.AlterTableDropPrimaryKey || spec.Tp == ast.AlterTableDropIndex && strings.EqualFold(spec.Name, "primary") {
			e.key = nil
		}
	}
	for _, spec := range specs {
		switch spec.Tp {
		case ast.AlterTableAddColumns:
			e.add(spec.NewColumns, spec.NewConstraints, spec.Position)
		case ast.AlterTableAddConstraint:
			e.add(nil, []*ast.Constraint{spec.Constraint}, nil)
		case ast.AlterTableModifyColumn, ast.AlterTableChangeColumn:
			e.place(spec.NewColumns[0], spec.Position)
		case ast.AlterTableDropIndex:
			e.guess = true
		case ast.AlterTableOption:
			e.options(spec.Options)
		}
	}
}

func (e *editor) add(columns []*ast.ColumnDef, constraints []*ast.Constraint, position *ast.ColumnPosition) {
	for _, definition := range columns {
		if e.index(definition.Name.Name.O) < 0 { // else it is ADD COLUMN IF NOT EXISTS
			e.table.Columns = append(e.table.Columns, e.column(definition))
			e.place(definition, position)
		}
	}
	for _, constraint := range constraints {
		if constraint.Tp == ast.ConstraintPrimaryKey {
			e.key = nil
			for _, part := range constraint.Keys {
				if e.failed = e.failed || part.Column == nil; !e.failed {
					e.key = append(e.key, part.Column.Name.O)
				}
			}
		}
	}
}

// place moves a column to its position, and makes it the key if it says so.
func (e *editor) place(definition *ast.ColumnDef, position *ast.ColumnPosition) {
	from := e.index(definition.Name.Name.O)
	if from < 0 {
		return
	}
	moved := e.table.Columns[from]
	if slices.ContainsFunc(definition.Options, func(o *ast.ColumnOption) bool { return o.Tp == ast.ColumnOptionPrimaryKey }) {
		e.key = []string{moved.Name}
	}
	if position == nil || position.Tp == ast.ColumnPositionNone {
		return
	}
	e.table.Columns = slices.Delete(e.table.Columns, from, from+1)
	to := 0
	if position.Tp == ast.ColumnPositionAfter {
		to = e.index(position.RelativeColumn.Name.O) + 1
		e.failed = e.failed || to == 0
	}
	e.table.Columns = slices.Insert(e.table.Columns, to, moved)
}

func (e *editor) column(definition *ast.ColumnDef) gateway.Column {
	t := definition.Tp
	d := column.Definition{
		Name: definition.Name.Name.O, Base: types.TypeToStr(t.GetType(), t.GetCharset()),
		Unsigned: tidb.HasUnsignedFlag(t.GetFlag()), Length: t.GetFlen(), Scale: max(t.GetDecimal(), 0), Labels: t.GetElems(),
	}
	switch {
	case d.Base == "json" && e.table.Engine == gateway.MariaDB:
		d.Base = "longtext"
	case d.Base == "decimal" && d.Length <= 0:
		d.Length = 10
	case (d.Base == "text" || d.Base == "blob") && d.Length > 0:
		e.guess = true // the server picks the smallest type that holds the length
	case d.Length < 0:
		d.Length = 1
	}
	c, known := d.Column()
	e.failed = e.failed || !known
	return c
}
