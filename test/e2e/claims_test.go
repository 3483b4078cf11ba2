package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A claim returns how a story differs from what it should be by now.
type claim func(*story) error

func (s *story) judge(claims ...claim) (err error) {
	for _, c := range claims {
		err = errors.Join(err, c(s))
	}
	return err
}

// verify fails the test unless the claims hold, and nothing has leaked.
func (s *story) verify(claims ...claim) {
	s.t.Helper()
	if err := s.judge(append(claims, noLeak)...); err != nil {
		s.t.Fatal(err)
	}
}

// await waits until the running streamer has made the claims hold.
func (s *story) await(claims ...claim) {
	s.t.Helper()
	var err error
	defer func() {
		if err != nil {
			s.t.Error(err)
		}
	}()
	await(s.t, s.streamer, "the claims to hold", func() bool {
		err = s.judge(claims...)
		return err == nil
	})
}

func either(a, b claim) claim {
	return func(s *story) error {
		if err := a(s); err != nil && b(s) != nil {
			return err
		}
		return nil
	}
}

// marked is the value of hidden columns.
const marked = "MARKED"

// noLeak claims that no sink, log or file of the local state holds a marked value.
func noLeak(s *story) error {
	places := map[string]string{"the log": s.log()}
	for _, sink := range s.Sinks {
		places["sink "+sinkName(sink)] = string(bytes.Join(s.Messages(sinkName(sink)), nil))
	}
	if s.RedisURL == "" {
		err := filepath.WalkDir(filepath.Join(s.Dir, ".sluice"), func(path string, _ fs.DirEntry, err error) error {
			content, _ := os.ReadFile(path) // a folder has none
			places[path] = string(content)
			return err
		})
		if err != nil {
			return err
		}
	}
	for place, text := range places {
		if at := strings.Index(text, marked); at >= 0 {
			return fmt.Errorf("%s has a hidden value: %.400q", place, text[max(0, at-100):])
		}
	}
	return nil
}

func (s *story) log() (all string) {
	for _, streamer := range s.streamers {
		all += streamer.Stderr()
	}
	return all
}

// linesWith returns the lines of text that hold all the parts.
func linesWith(text string, parts ...string) (lines []string) {
	for line := range strings.Lines(text) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			lines = append(lines, line)
		}
	}
	return lines
}

// warned claims that a streamer has logged a warning with all the parts.
func warned(parts ...string) claim {
	return func(s *story) error {
		if linesWith(s.log(), append([]string{"level=WARN"}, parts...)...) == nil {
			return fmt.Errorf("no warning has %q", parts)
		}
		return nil
	}
}

// sent claims that the first sink has a line with all the parts.
func sent(parts ...string) claim {
	return func(s *story) error {
		if linesWith(string(bytes.Join(s.Messages(sinkName(s.Sinks[0])), nil)), parts...) == nil {
			return fmt.Errorf("no event has %.80q", parts)
		}
		return nil
	}
}

// got claims that a sink's events of a table have these operations, a letter each, without further copies.
func got(sink, table, want string) claim {
	return func(s *story) error {
		if ops := s.ops(sink, table); ops != want {
			return fmt.Errorf("sink %s has %q of table %s, want %q", sink, ops, table, want)
		}
		return nil
	}
}

// truncates claims how many truncates of a table a sink has.
func truncates(sink, table string, want int) claim {
	return func(s *story) error {
		if ops := s.ops(sink, table); strings.Count(ops, "t") != want {
			return fmt.Errorf("sink %s has %.200q of table %s, want %d of t", sink, ops, table, want)
		}
		return nil
	}
}

func (s *story) ops(sink, table string) (ops string) {
	seen := map[string]bool{}
	for _, e := range s.Events(sink) {
		if e.Source.Table == table && !seen[e.Sluice.ID] {
			seen[e.Sluice.ID], ops = true, ops+e.Op
		}
	}
	return ops
}

func snapshotsDone(s *story) error {
	snapshots := s.Status().Snapshots
	if len(snapshots) == 0 {
		return errors.New("no snapshot has begun")
	}
	for _, snapshot := range snapshots {
		if snapshot.State != "done" {
			return fmt.Errorf("the snapshot of %s is %s", snapshot.Table, snapshot.State)
		}
	}
	return nil
}

// staleTable is an entry of the list `stale` in `sluice status --json`.
type staleTable struct {
	Table, Reason string
	Sinks         []string
	Since         time.Time
}

func (s *story) staleTables() []staleTable {
	s.t.Helper()
	var status struct{ Stale []staleTable }
	if err := json.Unmarshal([]byte(s.Run(0, "status", "--json").Stdout()), &status); err != nil {
		s.t.Fatal(err)
	}
	return status.Stale
}

// stale claims that these tables are stale, and no others.
func stale(tables ...string) claim {
	return func(s *story) error {
		report := s.staleTables()
		if !slices.EqualFunc(report, tables, func(entry staleTable, table string) bool { return entry.Table == s.DB.Table(table) }) {
			return fmt.Errorf("the stale tables are %+v, want %q", report, tables)
		}
		return nil
	}
}

// staleFor claims that one table is stale, for these sinks.
func staleFor(table string, sinks ...string) claim {
	return func(s *story) error {
		if report := s.staleTables(); len(report) != 1 || report[0].Table != s.DB.Table(table) || !slices.Equal(report[0].Sinks, sinks) {
			return fmt.Errorf("the stale tables are %+v, want %s for %q", report, table, sinks)
		}
		return nil
	}
}
