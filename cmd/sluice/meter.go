package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/runtime/pipeline"
)

const (
	plainInterval = 5 * time.Second
	// Rows arrive a split at a time, so the rate is taken over a stretch that holds several.
	rateWindow = 30 * time.Second
	barWidth   = 20
)

// meter shows a request's progress on stderr: one redrawn line on a terminal, and a line now and then elsewhere.
type meter struct {
	app  *app
	file string
	now  func() time.Time
	// estimates says that the tables' sizes tell how many rows will come.
	estimates bool
	// unit is what rows counts.
	unit string

	started, printed time.Time
	samples          []sample
	rows, total      int64
	tables, ended    int
	stalled, drawn   bool
	pauses           []string
}

type sample struct {
	at   time.Time
	rows int64
}

func newMeter(a *app, file string, now func() time.Time) *meter {
	return &meter{app: a, file: file, now: now, estimates: true, unit: "row", started: now()}
}

func (m *meter) update(progress pipeline.Progress) {
	now, endedBefore := m.now(), m.ended
	m.count(progress.Snapshots)
	m.sample(now)

	stalled := progress.Leader == "" && (m.tables == 0 || m.ended < m.tables)
	if stalled && !m.stalled {
		m.clear()
		m.app.note("Waiting for a streamer. To start one: sluice run %s", shellWord(m.file))
	}
	m.stalled = stalled
	m.notePauses(pauses(progress.Snapshots))
	if !stalled && m.tables > 0 {
		m.show(now, m.line(), now.Sub(m.printed) >= plainInterval || m.ended != endedBefore)
	}
}

func (m *meter) sample(now time.Time) {
	m.samples = append(m.samples, sample{now, m.rows})
	for len(m.samples) > 2 && now.Sub(m.samples[1].at) >= rateWindow {
		m.samples = m.samples[1:]
	}
}

// show redraws the line on a terminal, and elsewhere prints it if it is due.
func (m *meter) show(now time.Time, line string, due bool) {
	switch out := m.app.stderr; {
	case out.terminal && !m.app.jsonLogs:
		out.printf("\r%.*s\x1b[K", out.width()-1, m.bar()+line)
		m.drawn = true
	case due:
		m.app.note("%s", line)
		m.printed = now
	}
}

func (m *meter) notePauses(pauses []string) {
	for _, pause := range pauses {
		if !slices.Contains(m.pauses, pause) {
			m.clear()
			m.app.note("Paused: %s", pause)
		}
	}
	m.pauses = pauses
}

func (m *meter) count(snapshots []pipeline.SnapshotStatus) {
	m.rows, m.total, m.tables, m.ended = 0, 0, len(snapshots), 0
	for _, s := range snapshots {
		m.rows += s.Rows
		if s.State != "waiting" && s.State != "running" {
			m.ended++
			m.total += s.Rows
		} else if m.total += s.Rows; m.estimates {
			m.total += max(0, s.EstimatedRows-s.Rows)
		}
	}
}

func (m *meter) bar() string {
	if m.total <= m.rows {
		return ""
	}
	filled := int(barWidth * m.rows / m.total)
	return "[" + strings.Repeat("=", filled) + strings.Repeat(" ", barWidth-filled) + "] "
}

func (m *meter) line() string {
	parts := []string{plural(m.rows, m.unit)}
	if m.total > m.rows {
		parts[0] = thousands(m.rows) + " of ~" + plural(m.total, m.unit)
	}
	first, last := m.samples[0], m.samples[len(m.samples)-1]
	if elapsed := last.at.Sub(first.at).Seconds(); elapsed > 0 && last.rows > first.rows {
		rate := float64(last.rows-first.rows) / elapsed
		parts = append(parts, plural(int64(rate+0.5), m.unit)+"/s")
		if m.total > m.rows {
			left := min(float64(m.total-m.rows)/rate, 1e9)
			parts = append(parts, (time.Duration(left+0.5)*time.Second).String()+" left")
		}
	}
	if len(m.pauses) > 0 {
		parts = append(parts, "paused")
	}
	if m.tables > 1 {
		parts = append(parts, fmt.Sprintf("%d of %d tables", m.ended, m.tables))
	}
	return strings.Join(parts, ", ")
}

// clear takes the redrawn line off the terminal.
func (m *meter) clear() {
	if m.drawn {
		m.app.stderr.printf("\r\x1b[K")
		m.drawn = false
	}
}

func (m *meter) summary() string {
	return fmt.Sprintf("%s of %s in %v", plural(m.rows, "row"), plural(m.tables, "table"), m.now().Sub(m.started).Round(100*time.Millisecond))
}
