package window

import (
	"slices"

	"github.com/sluice/sluice/gateway"
)

// Set is the open windows. The zero value has none. It is not safe for concurrent use.
type Set struct {
	tables map[gateway.TableName]*tableLog
}

// tableLog is a table's log, and the windows that are open on it, oldest first.
type tableLog struct {
	Log
	open []*Window
}

// Window is a table's changes since it was opened.
type Window struct {
	table gateway.TableName
	log   *tableLog
	start int64
}

// Open opens a window on a table.
func (s *Set) Open(table gateway.TableName) *Window {
	if s.tables == nil {
		s.tables = map[gateway.TableName]*tableLog{}
	}
	log := s.tables[table]
	if log == nil {
		log = &tableLog{}
		s.tables[table] = log
	}
	w := &Window{table: table, log: log, start: log.End()}
	log.open = append(log.open, w)
	return w
}

// Append copies a row change into the windows on its table, if there are any.
func (s *Set) Append(change *gateway.Change) error {
	if log := s.tables[change.Table.TableName]; log != nil {
		return log.Append(change)
	}
	return nil
}

// Close closes a window, and frees what no other needs.
func (s *Set) Close(w *Window) {
	log := w.log
	log.open = slices.DeleteFunc(log.open, func(other *Window) bool { return other == w })
	if len(log.open) > 0 {
		log.Trim(log.open[0].start)
		return
	}
	log.Trim(log.End())
	delete(s.tables, w.table)
}

// Empty reports whether no change has come since the window was opened.
func (w *Window) Empty() bool { return w.start == w.log.End() }

// Freeze returns Log.Each for the changes so far. Any goroutine may call that, until the window is closed.
func (w *Window) Freeze() (each func(visit func([]gateway.Change) error) error) {
	frozen := w.log.Log
	frozen.tail = slices.Clone(frozen.tail)
	return func(visit func([]gateway.Change) error) error { return frozen.Each(w.start, visit) }
}
