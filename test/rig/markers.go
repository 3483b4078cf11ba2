package rig

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const snapshotBegin, snapshotEnd = "snapshot_begin", "snapshot_end"

// IsMarker reports whether it begins or ends a snapshot.
func (e *Event) IsMarker() bool {
	return e.Sluice.Kind == snapshotBegin || e.Sluice.Kind == snapshotEnd
}

// WithoutMarkers returns what a consumer that passes over snapshot markers reads.
func WithoutMarkers(events []Event) []Event {
	return slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return e.IsMarker() })
}

// CheckSwept judges a sink that has snapshot markers, whose last snapshot of the table has ended. The markers
// must enclose their rows, and a consumer that obeys them must end equal to the table, whatever it was never told.
// No sweep may take a row that the writers have left alone.
func (truth *Truth) CheckSwept(events []Event, promise Promise) error {
	events = slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return e.Source.Table != truth.table || e.Op == "" && !e.IsMarker() })
	err := truth.checkSweeps(events, "obeys markers and keeps the greatest position", true)
	if err == nil && !promise.ByPosition {
		err = truth.checkSweeps(events, "obeys markers and goes by arrival", false)
	}
	if err != nil {
		return err
	}
	return checkEnclosure(events, promise)
}

// arrivals has, by id, the lanes that a marker has reached.
type arrivals map[string]map[int]bool

func (a arrivals) note(e *Event) (everywhere bool) {
	if a[e.Sluice.ID] == nil {
		a[e.Sluice.ID] = map[int]bool{}
	}
	a[e.Sluice.ID][e.Sluice.Lane] = true
	return len(a[e.Sluice.ID]) == e.Sluice.Lanes
}

func (truth *Truth) checkSweeps(events []Event, consumer string, byPosition bool) error {
	last, ends := map[string]*Event{}, arrivals{}
	floor, floors := "", map[int]string{}
	for i := range events {
		e := &events[i]
		if !e.IsMarker() {
			key, position := string(e.Group)+string(e.Sluice.Key), e.Sluice.Position
			if position >= max(floor, floors[e.Sluice.Lane]) && (!byPosition || last[key] == nil || position > last[key].Sluice.Position) {
				last[key] = e
			}
			continue
		}
		if floors[e.Sluice.Lane] = max(floors[e.Sluice.Lane], e.SweepBelow); ends.note(e) {
			floor = max(floor, e.SweepBelow)
		}
		for key, held := range last {
			if held.Sluice.Position >= max(floor, floors[held.Sluice.Lane]) {
				continue
			}
			if truth.rows[key] > 0 && len(truth.changes[key]) == 0 {
				return fmt.Errorf("the sweep below %s removes key %s, which has been in the table all along", e.SweepBelow, key)
			}
			delete(last, key)
		}
	}
	versions := map[string]int{}
	for key, e := range last {
		var after struct{ Version int }
		if e.Op != "d" {
			if err := json.Unmarshal(e.After, &after); err != nil {
				return fmt.Errorf("event %s: %w", e.Sluice.ID, err)
			}
		}
		versions[key] = after.Version
	}
	return truth.compare(consumer, versions)
}

// checkEnclosure wants each snapshot row between a begin and an end on its lane, and each sweep to name a begin that every lane had.
func checkEnclosure(events []Event, promise Promise) error {
	markers, begun, rows := arrivals{}, map[string]bool{}, map[string]string{}
	firstBegin, lastEnd := map[int]string{}, map[int]string{}
	var newestRow, wholeEnd string
	for i := range events {
		e := &events[i]
		id, lane, position := e.Sluice.ID, e.Sluice.Lane, e.Sluice.Position
		switch {
		case e.IsMarker() && (id == "" || lane >= e.Sluice.Lanes || (e.Rows != nil) != (e.Sluice.Kind == snapshotEnd)):
			return fmt.Errorf("the %s at %s has the wrong members", e.Sluice.Kind, position)
		case e.Sluice.Kind == snapshotBegin:
			if begun[position] = markers.note(e); firstBegin[lane] == "" {
				firstBegin[lane] = position
			}
		case e.Sluice.Kind == snapshotEnd:
			if err := checkEnd(e, begun, rows, promise); err != nil {
				return err
			}
			if lastEnd[lane] = max(lastEnd[lane], position); markers.note(e) {
				wholeEnd = max(wholeEnd, position)
			}
		case e.Op != "r" || rows[id] != "":
		case firstBegin[lane] == "" || position < firstBegin[lane]:
			return fmt.Errorf("row %s came before any begin on lane %d", id, lane)
		case position < lastEnd[lane] && !promise.ByPosition:
			return fmt.Errorf("row %s came after the end at %s", id, lastEnd[lane])
		default:
			rows[id], newestRow = position, max(newestRow, position)
		}
	}
	if wholeEnd <= newestRow {
		return errors.New("the last snapshot has not ended on every lane")
	}
	return nil
}

// checkEnd is given the begins that are on every lane, and the positions of the rows so far.
func checkEnd(end *Event, begun map[string]bool, rows map[string]string, promise Promise) error {
	if end.SweepBelow == "" {
		return nil
	}
	if !begun[end.SweepBelow] {
		return fmt.Errorf("the end at %s sweeps below %s, where no begin has reached every lane", end.Sluice.Position, end.SweepBelow)
	}
	sent := 0
	for _, position := range rows {
		if end.SweepBelow < position && position < end.Sluice.Position {
			sent++
		}
	}
	// Only under ExactlyOnce does a split that is read again send no row twice.
	if *end.Rows > sent || promise.ExactlyOnce && *end.Rows != sent {
		return fmt.Errorf("the end at %s counts %d rows, and %d came", end.Sluice.Position, *end.Rows, sent)
	}
	return nil
}
