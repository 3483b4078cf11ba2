package migration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/testbed"
)

// round is one pipeline, from its first start to its last check.
type round struct {
	plan
	dice
	// mending has dice of its own, because what is stale depends on timing.
	mending dice
	t       *testing.T
	seed    uint64
	counts  tally
	history []string

	db       *testbed.Database
	schemas  schemas
	pending  *[]string // the statements of an open transaction
	store    *testbed.Redis
	lambda   *testbed.Lambda
	dir      string
	env      []string
	log      *os.File
	streamer *testbed.Process
	// startedAt is where the streamer's lines begin in the log.
	startedAt int

	tables        []*table
	rules         []*rule
	sinks         []*sink
	excluded      name
	used          map[name]bool
	holders       map[name]*holder
	counter, tags int

	// What has happened since the last check.
	causes    map[name]cause
	requested bool
	returned  []name // to the file

	stillStale map[sinkTable]string
	searched   map[string]int
}

func play(t *testing.T, seed uint64, counts tally) {
	r := &round{
		t: t, seed: seed, counts: counts, dice: newDice(seed, 0), mending: newDice(seed, 1),
		used: map[name]bool{}, holders: map[name]*holder{}, causes: map[name]cause{}, searched: map[string]int{},
	}
	r.plan = newPlan(seed, r.dice)
	r.note("%+v", r.plan)
	r.setUp()
	r.check(false)
	for left := roundLength; left > 0; {
		onlyHarmless := r.chance(15)
		length := min(left, 1+r.IntN(10))
		r.stretch(length, onlyHarmless)
		r.check(onlyHarmless)
		left -= length
	}
}

// stretch makes the migrations between two checks.
func (r *round) stretch(length int, onlyHarmless bool) {
	r.note("---- a stretch of %d", length)
	kinds := harmless
	if !onlyHarmless {
		kinds = slices.Concat(risky, harmless)
	}
	if r.chance(75) {
		if r.start(); r.chance(80) {
			r.awaitStreaming()
		}
	}
	for range length {
		r.count("migrations by kind", r.draw(kinds))
		r.count("migrations", "all")
		r.count("migrations", r.semantics+", "+r.mode)
		if r.streamer == nil {
			r.count("migrations", "while the streamer was stopped")
		}
		r.perhapsWrite(r.anyTable(always))
		r.interrupt(onlyHarmless)
	}
}

// interrupt does what may come between two migrations.
func (r *round) interrupt(onlyHarmless bool) {
	switch n := r.IntN(100); {
	case n < 8 && !onlyHarmless:
		r.halt()
		r.count("events", r.draw(edits))
		if r.writeFile(); r.chance(70) {
			r.start()
		}
	case n < 16:
		r.requestSnapshot()
	case r.streamer == nil:
		if n < 40 {
			r.start()
		}
	case n < 26:
		if r.halt(); r.chance(50) {
			r.start()
		}
	case n < 36:
		r.awaitLook()
	case n < 60:
		r.awaitDelivery()
	}
}

func (r *round) requestSnapshot() {
	s := pick(r.dice, those(r.sinks, (*sink).takesRows)...)
	if s == nil || len(r.takes(s)) == 0 {
		return
	}
	r.requested = true
	r.count("events", "snapshot requested")
	r.finish("snapshot", "--table", pick(r.dice, r.takes(s)...).name.String())
}

func (r *round) setUp() {
	r.db, r.dir = testbed.NewDatabase(r.t, r.database), testbed.TempDir(r.t)
	r.t.Cleanup(r.keepEvidence)
	r.createSchemas()
	for _, f := range families {
		if f.secrets != nil {
			r.rules = append(r.rules, r.newRule(f))
			r.note("%s", strings.ReplaceAll(r.rules[len(r.rules)-1].block(), "\n", " "))
		}
	}
	for _, f := range slices.Backward(families) { // orders first, or its ssn would pass for a copy's
		t := r.create(f, name{r.schemas.main, f.name})
		r.insert(t, 6, 0)
		t.isNew = false
	}
	r.exec("create table %s (id int primary key, beat varchar(40)); insert into %[1]s values (1, '')", r.heartbeat())
	r.newSink("full", allOps, r.mode)
	r.newSink("live", liveOps, r.mode)
	if r.sinksHide {
		r.newSink(unruledSink, allOps, r.mode)
	}

	var err error
	r.log, err = os.OpenFile(r.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	r.must(err)
	r.t.Cleanup(func() { _ = r.log.Close() })
	noAWS := fmt.Sprint("http://127.0.0.1:", testbed.FreePort(r.t))
	r.env = testbed.Environ(noAWS)
	if r.redis {
		r.store = testbed.StartRedis(r.t)
	}
	if r.writeFile(); r.function {
		r.lambda = testbed.StartLambda(r.t, testbed.LambdaConfig{
			Bootstrap: testbed.Binary(r.t, "bootstrap"), Endpoint: noAWS, Env: []string{"SLUICE_PIPELINE=" + r.path("sluice.hcl")},
		})
		r.env = append(r.env, r.lambda.Env())
	}
}

func (r *round) createSchemas() {
	prefix := r.either("", r.db.Name+"_")
	r.schemas = schemas{r.db.Schema, prefix + "other", prefix + "attic"}
	r.exec("create schema %s; create schema %s", r.schemas.other, r.schemas.attic)
	if r.dbaPublishes {
		r.execOn(r.db.Admin, "create publication "+r.publication()+" for all tables with (publish_via_partition_root = true)")
	}
	if !r.postgres() {
		r.db.Grant(r.t, "select on "+r.schemas.other+".*")
		r.t.Cleanup(func() { r.db.AdminExec(r.t, "drop schema "+r.schemas.other+"; drop schema "+r.schemas.attic) })
	}
}

func (r *round) note(format string, args ...any) {
	r.history = append(r.history, "-- "+fmt.Sprintf(format, args...))
}

func (r *round) count(heading, line string) { r.counts[count{heading, line, r.database}]++ }

func (r *round) must(err error) {
	if r.t.Helper(); err != nil {
		r.t.Fatal(err)
	}
}

// keepEvidence saves a failed round's history, logs, sinks and local state.
func (r *round) keepEvidence() {
	if !r.t.Failed() {
		return
	}
	dir, err := os.MkdirTemp("", fmt.Sprintf("migration-%d-", r.seed))
	r.must(err)
	history := strings.Join(r.history, "\n") + "\n"
	r.must(os.WriteFile(filepath.Join(dir, "history.sql"), []byte(history), 0o600))
	r.must(os.CopyFS(dir, os.DirFS(r.dir)))
	r.t.Logf("repeat this round with: make migrations SEED=%d\nIts files are in %s. Its history:\n%s", r.seed, dir, history)
}
