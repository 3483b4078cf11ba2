package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/avro"
	"github.com/sluice/sluice/internal/format/canal"
	"github.com/sluice/sluice/internal/format/canaljson"
	"github.com/sluice/sluice/internal/format/openprotocol"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/samejson"
	"github.com/sluice/sluice/test/testbed"
)

// spelling is one value in SQL, and what the json format must make of it.
type spelling struct{ sql, json string }

// spellings lists, by a column's type, an ordinary value and then extreme ones.
type spellings map[string][]spelling

// typedColumn is a column as the catalog describes it. A table's first column is an integer that numbers its rows.
type typedColumn struct {
	Schema, Table, Name, Type string
	Nullable                  bool
}

// typedTable is a table and the rows that the test gives it.
type typedTable struct {
	columns []typedColumn
	rows    [][]spelling
}

// firstTypedRow leaves lower numbers to the rows that a sample script inserts itself.
const firstTypedRow = 100

// createTypedTable creates a table with a column of each type.
func createTypedTable(t *testing.T, db *testbed.Database, name string, types []string) {
	t.Helper()
	columns := []string{"id int primary key"}
	for i, columnType := range types {
		columns = append(columns, fmt.Sprintf("c%d %s", i, columnType))
	}
	db.Exec(t, fmt.Sprintf("create table %s (%s)", name, strings.Join(columns, ", ")))
}

// sampleScripts returns the sample schemas that match a pattern, or none if there is no such folder.
func sampleScripts(t *testing.T, pattern string) (scripts []string) {
	t.Helper()
	dir, ok := testbed.Samples(t)
	if !ok {
		return nil
	}
	files, err := filepath.Glob(filepath.Join(dir, pattern))
	if err != nil || len(files) == 0 {
		t.Fatalf("no sample matches %s (%v)", pattern, err)
	}
	for _, file := range files {
		script, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		scripts = append(scripts, string(script))
	}
	return scripts
}

// describeTypedTables runs a query for every column of every table, and gives each table rows that hold all of its
// types' values, and then a row of NULLs.
func describeTypedTables(t *testing.T, db *testbed.Database, query string, valuesOf func(columnType string) []spelling) map[string]*typedTable {
	t.Helper()
	rows, err := db.DB.QueryContext(t.Context(), query)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = rows.Close() }()
	tables := map[string]*typedTable{}
	for rows.Next() {
		var c typedColumn
		if err := rows.Scan(&c.Schema, &c.Table, &c.Name, &c.Type, &c.Nullable); err != nil {
			t.Fatal(err)
		}
		if len(valuesOf(c.Type)) == 0 {
			t.Fatalf("column %s of %s has the type %s, for which no values are listed", c.Name, c.Table, c.Type)
		}
		if tables[c.Table] == nil {
			tables[c.Table] = &typedTable{}
		}
		tables[c.Table].columns = append(tables[c.Table].columns, c)
	}
	if err := rows.Err(); err != nil || len(tables) == 0 {
		t.Fatalf("found %d tables (%v)", len(tables), err)
	}
	for _, table := range tables {
		most := 0
		for _, c := range table.columns {
			most = max(most, len(valuesOf(c.Type)))
		}
		for i := range most + 1 {
			number := fmt.Sprint(firstTypedRow + i)
			row := []spelling{{number, number}}
			for _, c := range table.columns[1:] {
				if values := valuesOf(c.Type); i < most || !c.Nullable {
					row = append(row, values[i%len(values)])
				} else {
					row = append(row, spelling{"null", "null"})
				}
			}
			table.rows = append(table.rows, row)
		}
	}
	return tables
}

func (table *typedTable) sqlName(db *testbed.Database) string {
	return db.Quote(table.columns[0].Schema) + "." + db.Quote(table.columns[0].Table)
}

func (table *typedTable) insert(db *testbed.Database) string {
	var tuples []string
	for _, row := range table.rows {
		var values []string
		for _, value := range row {
			values = append(values, value.sql)
		}
		tuples = append(tuples, "("+strings.Join(values, ", ")+")")
	}
	return "insert into " + table.sqlName(db) + " values " + strings.Join(tuples, ", ")
}

// checkTypedTables sends each row three ways, in every format: from a snapshot, as the old row of a delete, and as an
// insert. The session's settings are run before each insert.
func checkTypedTables(t *testing.T, db *testbed.Database, tables map[string]*typedTable, session string) {
	sinks := []rig.Sink{{Type: "file", Name: "json"}}
	for _, name := range []string{"canal", "canal_json", "open_protocol", "avro"} {
		sinks = append(sinks, rig.Sink{Type: "file", Name: name, Lines: fmt.Sprintf("format = %q", name)})
	}
	p := rig.New(t, db, rig.Config{Tables: []string{"*"}, Sinks: sinks})
	for _, table := range tables {
		db.Exec(t, session+table.insert(db))
	}
	p.CatchUp()
	for _, table := range tables {
		db.Exec(t, session+"delete from "+table.sqlName(db)+"; "+table.insert(db))
	}
	p.CatchUp()

	events := p.Events("json")
	images := make([]map[string]json.RawMessage, len(events))
	snapshotRows, ops := map[string]map[string]json.RawMessage{}, map[string]string{}
	for i, e := range events {
		image := e.After
		if e.Op == "d" {
			image = e.Before
		}
		if err := json.Unmarshal(image, &images[i]); err != nil {
			t.Fatal(err)
		}
		table := tables[e.Source.Table]
		row := e.Source.Table + " " + string(images[i][table.columns[0].Name])
		if ops[row] += e.Op; e.Op == "r" {
			snapshotRows[row] = images[i]
		}
		if len(images[i]) != len(table.columns) {
			t.Errorf("%s of %s has %d columns, want %d", e.Op, row, len(images[i]), len(table.columns))
		}
		for _, c := range table.columns {
			if got, want := images[i][c.Name], snapshotRows[row][c.Name]; !bytes.Equal(got, want) {
				t.Errorf("%s, %s %s: %s has %.200s, and the snapshot %.200s", row, c.Name, c.Type, e.Op, got, want)
			}
		}
	}
	values := 0
	for name, table := range tables {
		for _, want := range table.rows {
			row := name + " " + want[0].json
			if ops[row] != "rdc" {
				t.Fatalf("%s has the events %q, want rdc", row, ops[row])
			}
			for i, c := range table.columns {
				got := snapshotRows[row][c.Name]
				if values++; !samejson.Equal(got, []byte(want[i].json)) {
					t.Errorf("%s, %s %s: %.200s\n got %.400s\nwant %.400s", row, c.Name, c.Type, want[i].sql, got, want[i].json)
				}
			}
		}
	}
	t.Logf("%d values in %d tables", values, len(tables))
	checkOtherFormats(t, p, tables, events, images)
}

// checkOtherFormats wants the same events as in json, with the same columns and NULLs, and a row alike in all of them.
func checkOtherFormats(t *testing.T, p *rig.Pipeline, tables map[string]*typedTable, events []rig.Event, images []map[string]json.RawMessage) {
	for name, decoder := range map[string]format.Decoder{
		"canal": canal.NewDecoder(), "canal_json": canaljson.NewDecoder(), "open_protocol": openprotocol.NewDecoder(),
		"avro": avro.NewDecoder(avro.NewFolder(p.Path("avro") + ".schemas")),
	} {
		decoded := map[string]format.Event{}
		for _, message := range p.Messages(name) {
			var err error
			if name != "canal_json" {
				if message, err = base64.StdEncoding.AppendDecode(nil, message); err != nil {
					t.Fatalf("%s: %v", name, err)
				}
			}
			batch, err := decoder.Decode(t.Context(), message)
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			for _, e := range batch {
				decoded[e.ID] = e
			}
		}
		if len(decoded) != len(events) {
			t.Fatalf("%s has %d events, and json %d", name, len(decoded), len(events))
		}
		first := map[string]map[string]any{}
		for i, e := range events {
			table, image := tables[e.Source.Table], decoded[e.Sluice.ID].After
			if e.Op == "d" {
				image = decoded[e.Sluice.ID].Before
			}
			row := e.Source.Table + " " + string(images[i][table.columns[0].Name])
			if first[row] == nil {
				first[row] = image
			}
			for _, c := range table.columns {
				got, present := image[c.Name]
				if !present || (got == nil) != (string(images[i][c.Name]) == "null") || !reflect.DeepEqual(got, first[row][c.Name]) {
					t.Errorf("%s, %s of %s, %s %s: got %.200s, after %.200s in the snapshot; json has %.200s",
						name, e.Op, row, c.Name, c.Type, fmt.Sprint(got), fmt.Sprint(first[row][c.Name]), images[i][c.Name])
				}
			}
		}
	}
}

func (s spellings) types() []string { return slices.Sorted(maps.Keys(s)) }
