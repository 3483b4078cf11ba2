package e2e

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

const (
	createSales = "create table sales (id int primary key, tenant int, card varchar(20), note varchar(20))"
	// acmeBlock lets through neither a card, nor the note of another tenant's row.
	acmeBlock = `where = row.tenant == 1
		exclude_columns = ["card"]
		rename = { note = "memo" }`
)

// sale inserts a row for each of two tenants, with the ids n and n+1.
func sale(table string, n int) string {
	return fmt.Sprintf("insert into %s values (%d, 1, 'card-%[2]d', 'mine-%[2]d'), (%[2]d + 1, 2, 'card-%[2]d', 'theirs-%[2]d')", table, n)
}

// sales has the sink acme, with a block for the table sales, and the sink all, without one.
func sales(t *testing.T, db *testbed.Database, config rig.Config, block string) *story {
	if config.Sinks == nil {
		config.Sinks = []rig.Sink{{Type: "file", Name: "acme"}}
	}
	config.Sinks = append(config.Sinks, rig.Sink{Type: "file", Name: "all"})
	s := newStory(t, db, config, createSales, sale("sales", 10))
	if db.Kind == testbed.Postgres {
		s.exec("alter table sales replica identity full")
	}
	s.setBlock(block)
	return s
}

func (s *story) setBlock(block string) {
	s.Sinks[0].Lines = fmt.Sprintf("table %q {\n%s\n}", s.DB.Table("sales"), block)
	s.Write()
}

func holds(sink string, texts ...string) claim {
	return func(s *story) error {
		for _, text := range texts {
			if !bytes.Contains(bytes.Join(s.Messages(sink), nil), []byte(text)) {
				return fmt.Errorf("sink %s lacks %s", sink, text)
			}
		}
		return nil
	}
}

func lacks(sink, text string) claim {
	return func(s *story) error {
		if lines := linesWith(string(bytes.Join(s.Messages(sink), nil)), text); lines != nil {
			return fmt.Errorf("sink %s has %s", sink, lines[0])
		}
		return nil
	}
}

// shaped claims that the first sink has the first tenant's notes of these sales, and nothing that acmeBlock keeps out.
func shaped(ids ...int) claim {
	return func(s *story) error {
		sink := s.Sinks[0].Name
		claims := []claim{lacks(sink, "card-"), lacks(sink, "theirs-")}
		for _, id := range ids {
			claims = append(claims, holds(sink, fmt.Sprintf(`"memo":"mine-%d"`, id)), holds("all", fmt.Sprint("card-", id), fmt.Sprint("theirs-", id)))
		}
		return s.judge(claims...)
	}
}

var renameSales = []string{
	"alter table sales rename column tenant to shop", "alter table sales rename column card to pan",
	"alter table sales rename column note to remark", sale("sales", 30), "alter table sales rename to deals", sale("deals", 40),
}

func TestASinksBlockFollowsRenames(t *testing.T) {
	for _, semantics := range []string{"at_least_once", "exactly_once"} {
		t.Run(semantics, func(t *testing.T) {
			onEach(t, testbed.Kinds, func(t *testing.T, db *testbed.Database) {
				s := sales(t, db, rig.Config{Semantics: semantics}, acmeBlock)
				s.CatchUp()
				s.exec(append([]string{sale("sales", 20)}, renameSales...)...)
				s.said(s.Run(0, "check"), `sink "acme"`)
				s.CatchUp()
				s.verify(shaped(10, 20, 30, 40))

				reset(s)
				s.Sinks[0].Name = "renamed"
				s.Write()
				s.CatchUp()
				s.verify(shaped(10, 20, 30, 40))
			})
		})
	}
}

func TestARemovedBlockStillHidesInTheUnreadLog(t *testing.T) {
	onEach(t, testbed.Kinds[:2], func(t *testing.T, db *testbed.Database) {
		s := sales(t, db, rig.Config{}, `exclude_columns = ["card"]`)
		s.CatchUp()
		s.exec(sale("sales", 20), "alter table sales drop column card", "insert into sales values (30, 1, 'later')")
		s.Sinks[0].Lines = ""
		s.Write()
		s.CatchUp()
		s.verify(holds("acme", "mine-20", "later"), holds("all", "card-20"), lacks("acme", "card-"))
	})
}

func TestASinksBlockMatchesAsAFoldingServerDoes(t *testing.T) {
	t.Parallel()
	db := testbed.StartServer(t, testbed.MariaDB, testbed.Set("lower_case_table_names", "1")).NewDatabase(t)
	s := sales(t, db, rig.Config{}, acmeBlock)
	s.Sinks[0].Lines = strings.Replace(s.Sinks[0].Lines, "sales", "Sales", 1)
	s.Write()
	s.CatchUp()
	s.verify(shaped(10))
}

func TestAFunctionShapesTheRowsOfARenamedTable(t *testing.T) {
	onEach(t, onPostgres, func(t *testing.T, db *testbed.Database) {
		config := rig.Config{RedisURL: testbed.StartRedis(t).URL, Functions: 1, Sinks: []rig.Sink{{Type: "kinesis", Name: "acme"}}}
		s := sales(t, db, config, acmeBlock)
		s.CatchUp()
		s.exec(renameSales...)
		s.CatchUp()
		s.Run(0, "snapshot", "--sink", "acme") // alone, so that the function writes to it
		before := len(s.Messages("acme"))
		s.CatchUp()
		s.verify(shaped(10, 30, 40))
		if rows := linesWith(string(bytes.Join(s.Messages("acme")[before:], nil)), `"op":"r"`); len(rows) != 3 {
			t.Errorf("the snapshot sent %q", rows)
		}
	})
}

func TestAnEditedBlockConcernsItsSinkAlone(t *testing.T) {
	onEach(t, testbed.Kinds[:2], func(t *testing.T, db *testbed.Database) {
		block := "where = row.tenant == local.tenant\ngroup = row.tenant\nexclude_columns = [\"card\"]"
		s := sales(t, db, rig.Config{}, block)
		tenant := func(id int) { s.Config.Pipeline = fmt.Sprintf("locals { tenant = %d }", id) }
		rewrite := func(old, with string) {
			block = strings.Replace(block, old, with, 1)
			s.setBlock(block)
		}
		tenant(1)
		rewrite("", "")
		s.CatchUp()
		rewrite("row.tenant == local.tenant", "(row.tenant==local.tenant) # whose")
		rewrite(`"card"`, `"card", "note"`)
		s.CatchUp()
		s.verify(stale())

		tenant(2)
		s.Write()
		s.CatchUp()
		s.verify(staleFor("sales", "acme"), warned("stale", "where", "snapshot_markers"))
		s.Run(0, "snapshot", "--dismiss", "--table", db.Table("sales"))
		s.CatchUp()
		s.verify(stale())

		rewrite(`, "note"`, "")
		s.CatchUp()
		s.verify(staleFor("sales", "acme"), warned("acme", "note", "is now sent"))

		rewrite("group = row.tenant", "group = row.id")
		s.said(s.Run(1, "check"), "another group", "reset --sink acme")
		s.said(s.Run(1, "run"), "another group", "reset --sink acme")
		s.Sinks[0].Name = "renamed"
		s.Write()
		s.CatchUp()
		s.verify(stale(), got("renamed", "sales", "r"), got("all", "sales", "rr"))
	})
}

func TestABlockIsTriedAgainstTheRealColumns(t *testing.T) {
	onEach(t, testbed.Kinds[:2], func(t *testing.T, db *testbed.Database) {
		s := sales(t, db, rig.Config{}, "where = row.tennant == 1")
		s.said(s.Run(1, "check"), `sink "acme"`, "tennant")
		s.said(s.Run(1, "run"), "tennant")

		s.setBlock(acmeBlock)
		s.start()
		s.await(shaped(10))
		s.exec("alter table sales drop column tenant")
		s.await(warned("acme", "where", "tenant"))
	})
}

func TestAFilterNeedsTheOldRowOfEveryPartition(t *testing.T) {
	onEach(t, onPostgres, func(t *testing.T, db *testbed.Database) {
		sinks := []rig.Sink{{Type: "file", Lines: fmt.Sprintf("table %q { where = row.v > 0 }", db.Table("t"))}}
		s := newStory(t, db, rig.Config{Sinks: sinks}, partitionedT(db.Kind)...)
		for _, table := range []string{"t", "p0", "p1"} {
			s.said(s.Run(1, "check"), "REPLICA IDENTITY FULL")
			s.exec("alter table " + table + " replica identity full")
		}
		s.start()
		s.await(snapshotsDone)
		s.exec("create table p2 partition of t for values from (20) to (30)")
		s.await(warned("needs the old values", "REPLICA IDENTITY FULL"))
	})
}
