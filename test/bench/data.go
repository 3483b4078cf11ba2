package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

// marker is in every row once, so that rows can be counted in any program's output.
const marker = "~~~"

const (
	rowsPerTransaction = 100
	tableCount         = 1000
	// keptSlot stays before the backlog. Each run reads a copy of it, named runSlot.
	keptSlot, runSlot = "kept", "sluice_backlog"
)

type shape string

const (
	inserts    shape = ""
	updates    shape = "90% updates"
	wide       shape = "68 columns"
	manyTables shape = "1,000 tables"
	orders     shape = "orders"
)

// dataSet is a backlog of row changes, and the tables that they leave. It has a server to itself, so that no run has to
// skip another's log.
type dataSet struct {
	kind  testbed.Kind
	shape shape
	rows  int
	empty *dataSet // the same kind with no rows

	db *testbed.Database // nil until it is loaded
	// state is Sluice's state folder from before the backlog, and binlog MySQL's first file of it.
	state, binlog string
}

func (d *dataSet) String() string {
	name := map[testbed.Kind]string{testbed.Postgres: "Postgres", testbed.MySQL: "MySQL"}[d.kind]
	return strings.TrimSuffix(name+", "+string(d.shape), ", ")
}

func (b *bench) load(d *dataSet) *dataSet {
	if d.db != nil {
		return d
	}
	b.check(b.ctx.Err())
	began := time.Now()
	if d.kind == testbed.Postgres {
		b.loadPostgres(d)
	} else {
		b.loadMySQL(d)
	}
	fmt.Fprintf(os.Stderr, "loaded %d rows (%s) in %.0f s\n", d.rows, d, time.Since(began).Seconds())
	return d
}

// keepState starts a pipeline on the tables as they are, and keeps its state for every replay.
func (b *bench) keepState(d *dataSet) {
	b.execute(b.sluice(d, pipeline{sink: "file"}, "run", "--until", "caught-up"), "")
	d.state = filepath.Join(testbed.TempDir(b), "state")
	b.check(os.Rename(b.path("state"), d.state))
	b.clear()
}

// columns returns the table's definition, and the values of its row i.
func (d *dataSet) columns() (definition, values string) {
	if d.shape == orders {
		return orderColumns()
	}
	definition = "id bigint PRIMARY KEY, quantity int, price numeric(12,2), name text, note text, active boolean, "
	values = `i, i % 1000, (i % 100000) / 100.0, concat('customer ', i), concat('` + marker + `', md5(concat(i)), ' ', md5(concat(-i)), ' to the door'), i % 2 = 0, `
	if d.kind == testbed.Postgres {
		definition += "created timestamp, attributes jsonb"
		values += `timestamp '2024-01-01' + i * interval '1.000001 s', jsonb_build_object`
	} else {
		definition += "created datetime(6), attributes json"
		values += `timestamp '2024-01-01 00:00:00' + INTERVAL i * 1000001 MICROSECOND, json_object`
	}
	values += `('colour', 'green', 'size', i % 50, 'origin', 'warehouse')`
	if d.shape == wide {
		for c := range 30 {
			definition += fmt.Sprintf(", number%d int, text%[1]d varchar(40)", c)
			values += fmt.Sprintf(", i + %d, md5(concat(i + %[1]d))", c)
		}
	}
	return definition, values
}

// transaction returns the statements of the backlog's transaction n, given a source of the numbers i in a range.
func (d *dataSet) transaction(numbers func(first string, count int) string) string {
	_, values := d.columns()
	if d.shape != updates {
		return fmt.Sprintf("INSERT INTO items SELECT %s FROM %s;", values, numbers("n * 100 + 1", rowsPerTransaction))
	}
	// The rows up to d.rows are there before the backlog.
	return fmt.Sprintf(`
		UPDATE items SET quantity = quantity + 1 WHERE id BETWEEN n * 7919 %% %[1]d + 1 AND n * 7919 %% %[1]d + 90;
		INSERT INTO items SELECT %[2]s FROM %[3]s;`, d.rows-90, values, numbers(fmt.Sprint("n * 10 + 1 + ", d.rows), 10))
}

func (b *bench) loadPostgres(d *dataSet) {
	d.db = testbed.StartServer(b, d.kind, testbed.Set("autovacuum", "off"), testbed.Set("max_wal_size", "16GB"),
		testbed.Set("checkpoint_timeout", "1d")).NewDatabase(b)
	definition, values := d.columns()
	numbers := func(first string, count int) string {
		return fmt.Sprintf("generate_series((%s)::bigint, %[1]s + %d) i", first, count-1)
	}
	repeat := func(times int, statements string) {
		b.exec(d, fmt.Sprintf("DO $$ BEGIN FOR n IN 0..%d LOOP %s COMMIT; END LOOP; END $$", times-1, statements))
	}
	if d.shape == manyTables {
		const table = `items' || to_char(n, 'FM000') || '`
		repeat(tableCount, "EXECUTE 'CREATE TABLE "+table+" ("+definition+")';")
		b.keepSlot(d)
		rows := strings.ReplaceAll(values+" FROM "+numbers("1", d.rows/tableCount), "'", "''")
		repeat(tableCount, "EXECUTE 'INSERT INTO "+table+" SELECT "+rows+"';")
	} else {
		b.exec(d, "CREATE TABLE items ("+definition+")")
		if d.shape == updates {
			b.exec(d, "INSERT INTO items SELECT "+values+" FROM "+numbers("1", d.rows))
		}
		b.keepSlot(d)
		repeat(d.rows/rowsPerTransaction, d.transaction(numbers))
	}
	d.db.Server.Exec(b, "CHECKPOINT")
	d.db.AdminExec(b, "VACUUM ANALYZE") // or the first reader would pay for the hint bits
}

func (b *bench) keepSlot(d *dataSet) {
	d.db.Server.Exec(b, "CHECKPOINT") // lets the slot's restart point pass what came before
	b.keepState(d)
	d.db.AdminExec(b, "SELECT pg_copy_logical_replication_slot($1, $2)", runSlot, keptSlot)
	b.dropSlot(d, runSlot)
}

// rewind puts runSlot before the backlog, and returns the function that drops it.
func (b *bench) rewind(d *dataSet) (drop func()) {
	if d.kind != testbed.Postgres {
		return func() {}
	}
	d.db.AdminExec(b, "SELECT pg_copy_logical_replication_slot($1, $2)", keptSlot, runSlot)
	return func() { b.dropSlot(d, runSlot) }
}

func (b *bench) dropSlot(d *dataSet, slot string) {
	testbed.Eventually(b, "slot "+slot+" to be free", func() bool {
		return !testbed.Value[bool](b, d.db.Admin, "SELECT active FROM pg_replication_slots WHERE slot_name = $1", slot)
	})
	d.db.AdminExec(b, "SELECT pg_drop_replication_slot($1)", slot)
}

func (b *bench) loadMySQL(d *dataSet) {
	d.db = testbed.StartServer(b, d.kind, testbed.Set("innodb-buffer-pool-size", "512M")).NewDatabase(b)
	definition, values := d.columns()
	numbers := func(first string, count int) string {
		return fmt.Sprintf("(SELECT %s + k AS i FROM hundred WHERE k < %d) numbers", first, count)
	}
	procedure := func(name, statements string) {
		b.exec(d, fmt.Sprintf(`CREATE PROCEDURE %s() BEGIN DECLARE n bigint DEFAULT 0;
			WHILE n < %d DO START TRANSACTION; %s COMMIT; SET n = n + 1; END WHILE; END`, name, d.rows/rowsPerTransaction, statements))
	}
	b.exec(d, "CREATE TABLE items ("+definition+`); CREATE TABLE hundred (k int PRIMARY KEY);
		INSERT INTO hundred WITH RECURSIVE s (k) AS (SELECT 0 UNION ALL SELECT k + 1 FROM s WHERE k < 99) SELECT k FROM s`)
	procedure("backlog", d.transaction(numbers))
	if d.shape == updates {
		procedure("fill", "INSERT INTO items SELECT "+values+" FROM "+numbers("n * 100 + 1", rowsPerTransaction)+";")
		b.exec(d, "CALL fill()")
	}
	b.exec(d, "ANALYZE TABLE hundred; FLUSH BINARY LOGS")
	var ignored any
	b.check(d.db.Admin.QueryRowContext(b.ctx, "SHOW BINARY LOG STATUS").Scan(&d.binlog, &ignored, &ignored, &ignored, &ignored))
	b.keepState(d)
	b.exec(d, "CALL backlog(); ANALYZE NO_WRITE_TO_BINLOG TABLE items")
}

// exec has no deadline, unlike the test bed's.
func (b *bench) exec(d *dataSet, statements string) {
	_, err := d.db.DB.ExecContext(b.ctx, statements)
	b.check(err)
}
