package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// migration is a case that is played once while a streamer runs, and once while none does.
type migration struct {
	name string
	// on lists the databases, if not all.
	on []testbed.Kind
	// config has SCHEMA in place of the schema's name.
	config rig.Config
	// setup runs before the first start. A running streamer reads each of the steps before the next.
	setup, steps []string
	// unread plays it only while no streamer runs.
	unread bool
	// then comes after the steps, with no streamer running, and before one catches up.
	then func(*story)
	want []claim
}

var (
	onPostgres = []testbed.Kind{testbed.Postgres}
	onMySQL    = []testbed.Kind{testbed.MySQL, testbed.MariaDB}
	// changesOnly is a sink that takes no snapshot rows.
	changesOnly = rig.Sink{Type: "file", Name: "changes", Lines: `ops = ["c", "u", "d", "t"]`}
)

func dialect(kind testbed.Kind, postgres, mysql string) string {
	if kind == testbed.Postgres {
		return postgres
	}
	return mysql
}

// play runs the cases on each database. They mostly wait, so more run at once than there are processors.
func play(t *testing.T, cases func(testbed.Kind) []migration) {
	t.Parallel()
	var group sync.WaitGroup
	for _, kind := range testbed.Kinds {
		for _, when := range []string{"running", "stopped"} {
			group.Go(func() {
				for _, m := range cases(kind) {
					if m.on != nil && !slices.Contains(m.on, kind) || m.unread && when == "running" {
						continue
					}
					t.Run(fmt.Sprintf("%s/%s/%s", m.name, kind, when), func(t *testing.T) { m.play(t, testbed.NewDatabase(t, kind), when == "running") })
				}
			})
		}
	}
	group.Wait()
}

func (m migration) play(t *testing.T, db *testbed.Database, running bool) {
	m.config.Pipeline = strings.ReplaceAll(m.config.Pipeline, "SCHEMA", db.Schema)
	s := newStory(t, db, m.config, append(m.setup, "create table progress (step int primary key)")...)
	if s.CatchUp(); running {
		s.start()
	}
	for i, step := range m.steps {
		s.exec(step)
		if running {
			s.exec(fmt.Sprintf("insert into progress values (%d)", i))
			s.await(equal("progress", "step"))
		}
	}
	if running {
		if m.then == nil {
			s.await(m.want...)
		}
		s.stop()
	}
	if m.then != nil {
		m.then(s)
	}
	s.CatchUp()
	s.verify(m.want...)
}
