package compat

import (
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestReleaseLeadsUntilThisBuildDoesAndThenStops(t *testing.T) {
	t.Parallel()
	old := buildRelease(t)
	t.Run("folder", func(t *testing.T) {
		t.Parallel()
		rollOut(t, old, "", func(p *rig.Pipeline) map[string]string { return filesIn(t, filepath.Join(p.Dir, ".sluice")) })
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		server := testbed.StartRedis(t)
		rollOut(t, old, server.URL, func(*rig.Pipeline) map[string]string { return keysIn(t, server) })
	})
}

func rollOut(t *testing.T, old, redisURL string, stored func(*rig.Pipeline) map[string]string) {
	db := testbed.NewDatabase(t, testbed.Postgres)
	w := rig.NewWorkload(t, db, "items", rig.IntegerKey, 10)
	p := rig.New(t, db, rig.Config{Tables: []string{w.Table}, Sinks: []rig.Sink{{Type: "file"}}, RedisURL: redisURL})
	startOld := starterOf(t, old, p)

	leader := startOld("run")
	await(t, leader, "the release's first snapshot", func() bool { return snapshotsAre(p, "done") })
	standby := p.Start("run")
	standby.WaitForOutput(t, "another streamer holds the lease")
	p.Run(0, "check")
	p.Run(0, "snapshot", "--wait")
	p.Run(1, "snapshot", "--table", db.Table(w.Table), "--dismiss") // the release would take a snapshot
	p.Run(1, "snapshot", "--pause")
	if startOld("status").Wait(t) != 0 || leader.Exited() {
		t.Fatal("this build's commands stopped the release")
	}

	if leader.Signal(syscall.SIGTERM); leader.Wait(t) != 0 {
		t.Fatal("the release did not stop cleanly")
	}
	p.Run(0, "snapshot", "--wait")
	if standby.Signal(syscall.SIGTERM); standby.Wait(t) != 0 {
		t.Fatal("this build did not stop cleanly")
	}

	before := stored(p)
	refusal := regexp.MustCompile(`has format version "?2"?, and this Sluice reads version 1`)
	for _, line := range [][]string{{"run"}, {"status"}, {"check"}, {"snapshot"}, {"reset", "--yes", "--force"}, {"teardown", "--yes", "--force"}} {
		process := startOld(line[0], line[1:]...)
		if status := process.Wait(t); status != 1 || !refusal.MatchString(process.Stdout()+process.Stderr()) {
			t.Errorf("the release's %s exited with %d:\n%s%s", line[0], status, process.Stdout(), process.Stderr())
		}
	}
	if after := stored(p); len(before) == 0 || !reflect.DeepEqual(after, before) {
		t.Errorf("the release changed the state from\n%q\nto\n%q", before, after)
	}
	p.CatchUp()
}

func filesIn(t *testing.T, dir string) map[string]string {
	files, folder := map[string]string{}, os.DirFS(dir)
	err := fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = string(must(fs.ReadFile(folder, path)))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func keysIn(t *testing.T, server *testbed.Redis) map[string]string {
	keys := map[string]string{}
	for _, key := range must(server.Client.Keys(t.Context(), "*").Result()) {
		keys[key] = must(server.Client.Dump(t.Context(), key).Result())
	}
	return keys
}

func TestReleaseDoesNotTakeAPauseForASnapshot(t *testing.T) {
	t.Parallel()
	db := testbed.NewDatabase(t, testbed.Postgres)
	w := rig.NewWorkload(t, db, "items", rig.IntegerKey, 10)
	p := rig.New(t, db, rig.Config{Tables: []string{w.Table}, Sinks: []rig.Sink{{Type: "file"}}})
	startOld := starterOf(t, buildRelease(t), p)
	if startOld("run", "--until", "caught-up").Wait(t) != 0 {
		t.Fatal("the release did not catch up")
	}
	p.Run(0, "snapshot", "--pause")
	p.Run(0, "snapshot", "--resume", "--table", db.Table(w.Table))
	startOld("run", "--until", "caught-up").Wait(t)
	snapshots := p.Status().Snapshots
	if last := snapshots[len(snapshots)-1]; len(p.Events("file")) != 10 || !strings.Contains(last.Error, "upgrade the streamer") {
		t.Errorf("the release sent %d rows of 10, and left %+v", len(p.Events("file")), snapshots)
	}
}
