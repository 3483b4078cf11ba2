package e2e

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// onEach runs a test on a new database of each kind.
func onEach(t *testing.T, kinds []testbed.Kind, test func(*testing.T, *testbed.Database)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, testbed.NewDatabase(t, kind))
		})
	}
}

func TestCheckSaysWhatRulesHide(t *testing.T) {
	onEach(t, testbed.Kinds, func(t *testing.T, db *testbed.Database) {
		rules := fmt.Sprintf(`table %q { exclude_columns = ["ssn"] }
			table %q { columns = ["id"] }
			table %q { mask = { city = "redact" } }`, db.Table("*"), db.Table("cards"), db.Table("users"))
		s := newStory(t, db, rig.Config{Pipeline: rules}, createUsers,
			"create table staff (id int primary key, ssn text)", "create table cards (id int primary key, pan text)")
		report := s.Run(0, "check").Stdout()
		for _, hidden := range [][2]string{{"users", "ssn"}, {"users", "city"}, {"staff", "ssn"}, {"cards", "pan"}} {
			if linesWith(report, db.Table(hidden[0]), hidden[1]) == nil {
				t.Errorf("check does not list %q:\n%s", hidden, report)
			}
		}

		edit("ssn", "snn")(s)
		check := s.Start("check")
		check.Wait(t)
		if linesWith(check.Stdout(), "snn", "hides nothing") == nil {
			t.Errorf("check passes over a misspelt column:\n%s", check.Stdout())
		}
	})
}

func TestANewRuleCoversStagedRows(t *testing.T) {
	onEach(t, testbed.Kinds, func(t *testing.T, db *testbed.Database) {
		s := newStory(t, db, rig.Config{Semantics: "exactly_once", Sinks: []rig.Sink{{Type: "kinesis"}}}, createUsers, person("users", 1), person("users", 2))
		s.Cloud.SetFaults(fakeaws.Faults{Throttle: 1})
		s.start()
		await(t, s.streamer, "the rows to be refused", func() bool { return s.Cloud.Injected()[fakeaws.Throttle] > 0 })
		s.streamer.Kill()
		if noLeak(s) == nil {
			t.Fatal("the state holds no staged row")
		}

		s.Config.Pipeline = fmt.Sprintf(`table %q { mask = { ssn = "redact" } }`, db.Table("users"))
		s.Write()
		s.Cloud.SetFaults(fakeaws.Faults{})
		s.start() // it waits for the dead streamer's lease
		s.await(snapshotsDone)
		s.stop()
		s.verify(equal("users", "id", "name"))
	})
}

func TestNamesMatchAsAFoldingServerMatchesThem(t *testing.T) {
	t.Parallel()
	for _, kind := range onMySQL {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			db := testbed.StartServer(t, kind, testbed.Set("lower_case_table_names", "1")).NewDatabase(t)
			s := newStory(t, db, rig.Config{
				Source:   fmt.Sprintf("exclude_tables = [%q]", db.Table("Secrets")),
				Pipeline: fmt.Sprintf(`table %q { exclude_columns = ["ssn"] }`, db.Table("Users")),
			}, createUsers, person("users", 1), "create table Secrets (id int primary key, a text, b text, c text)", person("Secrets", 1))
			s.CatchUp()
			s.exec(person("Secrets", 2), person("USERS", 2), "rename table USERS to People", person("People", 3))
			s.CatchUp()
			s.verify(equal("people", "id", "name"), got("file", "secrets", ""))
		})
	}
}
