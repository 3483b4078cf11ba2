package sourcetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/test/testbed"
)

func sameValues(f *Fixture) {
	f.Exec("create table t (id bigint primary key, s smallint, n numeric(10,3), d double precision, v varchar(20), x text, day date, clock time(3))")
	tail := f.Start()
	f.Exec(`insert into t values (-9223372036854775808, -32768, -0.5, 0.1, 'é😀', '', '2020-02-29', '18:00:22.125'),
		(9223372036854775807, null, null, null, null, null, null, null)`)
	want := []string{"-9223372036854775808|-32768|-0.500|0.1|é😀||2020-02-29|18:00:22.125", "9223372036854775807|NULL|NULL|NULL|NULL|NULL|NULL|NULL"}
	table := tail.Expect("c t "+want[0], "c t "+want[1])[0].Table
	f.Equal(f.Read(gateway.Split{Table: table}), want...)
	kinds := []gateway.Kind{gateway.KindInt, gateway.KindInt, gateway.KindDecimal, gateway.KindFloat64, gateway.KindText, gateway.KindText, gateway.KindDate, gateway.KindTime}
	for i, column := range table.Columns {
		if column.Kind != kinds[i] {
			f.T.Errorf("column %+v should have kind %d", column, kinds[i])
		}
	}
	if n := table.Columns[2]; n.Length != 10 || n.Scale != 3 {
		f.T.Errorf("numeric(10,3) is %+v", n)
	}
}

func splits(f *Fixture) {
	collated := "varchar(20) character set utf8mb4 collate utf8mb4_unicode_ci"
	if f.DB.Kind == testbed.Postgres {
		collated = `varchar(20) collate "en-x-icu"`
	}
	f.Exec("create table integers (id bigint primary key)", "create table words (id "+collated+" primary key)",
		"create table pairs (word "+collated+", n int, primary key (n, word))", "create table decimals (id numeric(8,2) primary key)")
	random := rand.New(rand.NewPCG(1, 2))
	prefixes := []string{"a", "B", "c", "É", "f", "Z", "_", "''", `"`, ",", "{"}
	rows := map[string][]string{}
	for i := range 60 {
		word := fmt.Sprintf("'%s%d'", prefixes[random.IntN(len(prefixes))], i)
		rows["integers"] = append(rows["integers"], fmt.Sprintf("(%d)", (i-30)*(i-30)*(i-30)*1_000_003))
		rows["words"] = append(rows["words"], "("+word+")")
		rows["pairs"] = append(rows["pairs"], fmt.Sprintf("(%s, %d)", word, i%3*5))
		rows["decimals"] = append(rows["decimals"], fmt.Sprintf("(%d.25)", (i-30)*7))
	}
	f.Begin()
	for name, values := range rows {
		f.Exec("insert into " + name + " values " + strings.Join(values, ", "))
		f.Partition(f.Captured(name).Table, 7)
		f.Partition(f.Captured(name).Table, 20) // the last split is exactly full
	}
}

// Partition cuts a table into splits of n rows. It fails the test unless they
// hold every row once, Rank puts each key in the split that Read does, and each key finds its row.
func (f *Fixture) Partition(table *gateway.Table, n int) {
	f.T.Helper()
	var bounds, keys []gateway.Key
	var texts []string
	var want []int
	for split := (gateway.Split{Table: table}); ; split.Index++ {
		bound, err := f.Source.Bound(f.Ctx, split, n)
		f.Must(err)
		split.Range.Through = bound
		rows := f.Rows(split)
		if len(rows) == 0 || len(rows) > n || bound != nil && len(rows) != n {
			f.T.Fatalf("split %d of %s, %q, has %d rows instead of %d", split.Index, table.Name, split.Range, len(rows), n)
		}
		for _, row := range rows {
			keys, want, texts = append(keys, table.KeyOf(row)), append(want, split.Index), append(texts, Text(row))
		}
		if bound == nil {
			break
		}
		bounds, split.Range = append(bounds, bound), gateway.Range{After: bound}
	}
	slices.Sort(texts)
	f.Equal(texts, f.Read(gateway.Split{Table: table})...)
	f.FindsByKey(table)
	slices.Reverse(keys)
	slices.Reverse(want)
	ranks, err := f.Source.Rank(f.Ctx, table, bounds, keys)
	f.Must(err)
	if !slices.Equal(ranks, want) {
		f.T.Fatalf("among bounds %q of %s, keys %q rank\n%v, want\n%v", bounds, table.Name, keys, ranks, want)
	}
}

func where(f *Fixture) {
	f.Exec(createT, "insert into t values (1, 'x'), (2, 'y'), (3, 'x'), (4, 'z'), (5, 'x'), (6, 'y')")
	f.Begin()
	split := gateway.Split{Table: f.Captured("t").Table, Where: "v = 'x' or v = 'z' -- a comment"}
	bound, err := f.Source.Bound(f.Ctx, split, 2)
	f.Must(err)
	split.Range.After = bound
	f.Equal(f.Read(split), "4|z", "5|x")

	for _, split.Where = range []string{"nonsense(", "no_such_column = 1", "true); delete from t; select (1", "true) or (true"} {
		if err := f.Source.Read(f.Ctx, split, func(gateway.Row) error { return nil }); !backoff.IsProblem(err) {
			f.T.Errorf("condition %q gives %v", split.Where, err)
		}
	}
	if rows := f.Rows(gateway.Split{Table: split.Table}); len(rows) != 6 {
		f.T.Fatalf("%d of 6 rows are left", len(rows))
	}
}

func hasRows(f *Fixture) {
	f.Exec(createT, "create table keyless (v int)")
	if f.DB.Kind == testbed.Postgres {
		f.Exec("alter table keyless replica identity full")
	}
	f.Begin()
	table, keyless := f.Captured("t").Table, f.Captured("keyless").Table
	check := func(split gateway.Split, want bool) {
		f.T.Helper()
		if got, err := f.Source.HasRows(f.Ctx, split); err != nil || got != want {
			f.T.Errorf("%s in %q where %q: got %v, %v", split.Table.Name, split.Range, split.Where, got, err)
		}
	}
	check(gateway.Split{Table: table}, false)
	check(gateway.Split{Table: keyless}, false)
	f.Exec("insert into t values (1, 'a'), (2, 'b')", "insert into keyless values (null)")
	check(gateway.Split{Table: table}, true)
	check(gateway.Split{Table: keyless}, true)
	check(gateway.Split{Table: table, Where: "v = 'c'"}, false)
	check(gateway.Split{Table: table, Range: gateway.Range{After: gateway.Key{[]byte("2")}}}, false)
}

func changedColumnsStopARead(f *Fixture) {
	f.Exec(createT, "insert into t values (1, 'a')")
	f.Begin()
	for _, ddl := range []string{"alter table t add column n int", "alter table t rename column n to m", "alter table t drop column v", "drop table t"} {
		split := gateway.Split{Table: f.Captured("t").Table}
		f.Exec(ddl)
		f.WantError(f.Source.Read(f.Ctx, split, func(gateway.Row) error { return errors.New("a row was read after " + ddl) }), source.ErrColumnsChanged)
	}
}

func abandonedRead(f *Fixture) {
	f.Exec(createT, "insert into t values (1, 'a'), (2, 'b'), (3, 'c')")
	f.Begin()
	split := gateway.Split{Table: f.Captured("t").Table}
	enough, calls := errors.New("enough"), 0
	f.WantError(f.Source.Read(f.Ctx, split, func(gateway.Row) error {
		calls++
		f.Exec("update t set v = 'during' where id = 1") // a read blocks no write
		return enough
	}), enough)
	if calls != 1 {
		f.T.Fatalf("emit was called %d times", calls)
	}
	f.Equal(f.Read(split), "1|during", "2|b", "3|c")
	f.Exec("drop table t") // and leaves no lock behind
}
