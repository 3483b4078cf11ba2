package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

const createUsers = "create table users (id int primary key, name text, city text, ssn text)"

// person inserts a row whose fourth column is marked, and whose later ones are these.
func person(table string, id int, more ...string) string {
	return fmt.Sprintf("insert into %s values (%d, 'name-%[2]d', 'Oslo', '%s')", table, id, strings.Join(append([]string{marked}, more...), "', '"))
}

func usersBlock(rule string) rig.Config {
	return rig.Config{Pipeline: `table "SCHEMA.users" { ` + rule + ` }`}
}

var (
	hideSSN = usersBlock(`exclude_columns = ["ssn"]`)
	oneUser = []string{createUsers, person("users", 1)}
)

// edit replaces a text in the file's table blocks.
func edit(old, with string) func(*story) {
	return func(s *story) {
		s.Config.Pipeline = strings.ReplaceAll(s.Config.Pipeline, old, with)
		s.Write()
	}
}

func removeRules(s *story) { edit(s.Config.Pipeline, "")(s) }

func reset(s *story) { s.Run(0, "reset", "--yes") }

func snapshotAll(s *story) { s.Run(0, "snapshot") }

func TestHiddenColumnsStayHidden(t *testing.T) {
	const renameTable, renameColumn = "alter table users rename to people", "alter table users rename column ssn to tax_id"
	users, people := equal("users", "id", "name"), equal("people", "id", "name")
	play(t, func(kind testbed.Kind) []migration {
		return []migration{{
			name: "table renamed", config: hideSSN, setup: oneUser,
			steps: []string{person("users", 2), renameTable, person("people", 3)},
			want:  []claim{people},
		}, {
			name: "masked column renamed", config: usersBlock(`mask = { ssn = "redact" }`), setup: oneUser,
			steps: []string{person("users", 2), renameColumn, person("users", 3)},
			then:  snapshotAll, want: []claim{users, sent("name-3", `"tax_id":`)},
		}, {
			name: "name taken by a new column", config: hideSSN, setup: oneUser,
			steps: []string{"alter table users rename column ssn to ssn_old", "alter table users add ssn text", person("users", 2, marked)},
			then:  snapshotAll, want: []claim{users},
		}, {
			name: "partition detached", on: onPostgres, config: hideSSN,
			setup: []string{
				createUsers + " partition by range (id)", "create table early partition of users for values from (0) to (10)", person("users", 1),
			},
			steps: []string{person("users", 2), "alter table users detach partition early", person("early", 3)},
			want:  []claim{equal("early", "id", "name"), stale("users")},
		}, {
			name: "copied", config: hideSSN, setup: oneUser,
			steps: []string{
				dialect(kind, "create table _users_gho (like users including all)", "create table _users_gho like users"),
				"insert into _users_gho select * from users", person("_users_gho", 2),
			},
			want: []claim{equal("_users_gho", "id", "name"), warned("_users_gho", "copy")},
		}, {
			name: "dropped beside a new column", config: hideSSN, setup: oneUser,
			steps: []string{person("users", 2), "alter table users drop ssn, add nickname text", "insert into users values (3, 'name-3', 'Oslo', 'Cy')"},
			want:  []claim{users, sent(`"nickname":"Cy"`)},
		}, {
			name: "dropped and the rule removed", unread: true, config: hideSSN, setup: oneUser,
			steps: []string{person("users", 2), "alter table users drop ssn, add nickname text"},
			then:  removeRules, want: []claim{users},
		}, {
			name: "renamed and the rule removed", unread: true, config: hideSSN, setup: oneUser,
			steps: []string{person("users", 2), renameColumn},
			then: func(s *story) {
				removeRules(s)
				s.CatchUp()
				s.exec("insert into users values (3, 'name-3', 'Oslo', 'open')")
			},
			want: []claim{users, sent(`"tax_id":"open"`)},
		}, {
			name: "column and rule renamed", unread: true, config: hideSSN, setup: oneUser,
			steps: []string{person("users", 2), renameColumn, person("users", 3)},
			then:  edit("ssn", "tax_id"), want: []claim{users},
		}, {
			name: "table and rule renamed", unread: true, config: hideSSN, setup: oneUser,
			steps: []string{person("users", 2), renameTable, person("people", 3)},
			then:  edit("users", "people"), want: []claim{people},
		}, {
			name: "table renamed before a reset", config: hideSSN, setup: oneUser,
			steps: []string{renameTable, person("people", 2)},
			then:  reset, want: []claim{people},
		}, {
			name: "column renamed before a reset", config: hideSSN, setup: oneUser,
			steps: []string{renameColumn, person("users", 2)},
			then:  reset, want: []claim{users},
		}, {
			name: "another letter case", on: onMySQL, config: usersBlock(`exclude_columns = ["Ssn"]`), setup: oneUser,
			steps: []string{"alter table users change ssn SSN text", person("users", 2), "alter table users rename column sSN to tax_id", person("users", 3)},
			then:  snapshotAll, want: []claim{users},
		}, {
			name: "listed columns", config: usersBlock(`columns = ["id", "name", "city"]`), setup: oneUser,
			steps: []string{
				"alter table users add later text", person("users", 2, marked),
				"alter table users rename column city to town", person("users", 3, marked),
				"alter table users rename column ssn to city", person("users", 4, marked),
			},
			then: snapshotAll, want: []claim{equal("users", "id", "name", "town"), sent(`"op":"c"`, "name-4", `"town":"Oslo"`)},
		}}
	})
}

// Postgres goes on sending a partitioned table under the name that it had when the connection first met it.
func TestAPartitionedTableIsRenamedUnderARunningStreamer(t *testing.T) {
	config := hideSSN
	config.Pipeline = strings.ReplaceAll(config.Pipeline, "SCHEMA", "public")
	s := postgresStory(t, config, createUsers+" partition by range (id)", "create table early partition of users default", "create table people (id int primary key)")
	s.start()
	s.exec(person("users", 1))
	s.await(equal("users", "id", "name"))
	s.exec("alter table users rename to spare; alter table people rename to users; alter table spare rename to people")
	for id := 2; id < 5; id++ {
		s.exec(fmt.Sprintf("insert into users values (%d)", id), person("people", id))
		s.await(equal("people", "id", "name"), equal("users", "id"))
	}
	s.exec("alter table people rename to persons")
	for id := 5; id < 8; id++ {
		s.exec(person("persons", id))
		s.await(equal("persons", "id", "name"))
	}
	s.stop()
	s.verify()
}
