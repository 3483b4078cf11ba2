package migration

import "slices"

// cause is why a table's name may get a t.
type cause int

const (
	madeUp cause = iota + 1 // its rows no longer fit, so sinks that will get them again are cleared
	logged                  // every sink is cleared
)

func (r *round) allowTruncate(n name, why cause) { r.causes[n] = max(r.causes[n], why) }

func (r *round) checkTruncate(s *sink, n name, line []byte) {
	refitted := r.causes[n] == madeUp || s.widened || slices.Contains(s.regained, n.table[0])
	if r.causes[n] != logged && (!refitted || !s.tookRows) {
		r.t.Fatalf("false t: sink %s got a t for %s without a cause: %s", s.name, n, line)
	}
	r.count("checks", "t with a cause")
}

// takes returns the tables that a sink takes.
func (r *round) takes(s *sink) []*table {
	return those(r.tables, func(t *table) bool { return r.captures(t.name) && t.name.table[0] != s.omits })
}

// settle brings the consumers up to date, and returns what is stale.
func (r *round) settle() map[sinkTable]string {
	stale := r.catchUp()
	r.checkSecrets()
	for _, s := range r.sinks {
		r.consume(s)
	}
	return stale
}

// check judges all that happened since the last one. It leaves every consumer equal to its tables, and none of them stale.
func (r *round) check(onlyHarmless bool) {
	r.halt()
	stale := r.settle()
	if onlyHarmless {
		r.checkNoAlarm(stale)
	}
	dumps := map[*table][]values{}
	for _, t := range r.tables {
		dumps[t] = r.dump(t)
		for _, c := range t.columns {
			r.count("columns at checks", [...]string{plain: "must be sent", unsure: "may be hidden", hidden: "must be hidden"}[c.secrecy])
		}
	}
	for _, s := range r.sinks {
		for _, t := range r.takes(s) {
			r.compare(s, t, dumps[t], stale)
		}
	}
	r.forgetCauses()
	r.stillStale = r.mend(stale, dumps)
	r.looked()
}

func (r *round) checkNoAlarm(stale map[sinkTable]string) {
	for pair, reason := range stale {
		if _, known := r.stillStale[pair]; !known {
			r.t.Fatalf("false alarm: after only harmless DDL, %s is stale for sink %s: %s", pair.table, pair.sink, reason)
		}
	}
	for _, s := range r.sinks {
		// Under on_stale = "snapshot", this is all that shows of one.
		if rows := without(s.gotRows, r.heartbeat()); len(rows) > 0 && !r.requested {
			r.t.Fatalf("false alarm: after only harmless DDL, sink %s got a snapshot of %s", s.name, rows[0])
		}
	}
	r.count("checks", "harmless stretches without an alarm")
}

func (r *round) compare(s *sink, t *table, rows []values, stale map[sinkTable]string) {
	_, isStale := stale[sinkTable{s.name, t.name.String()}]
	missing, extra := s.difference(t, rows)
	// A snapshot ends staleness, though it cannot send the deletes that the log lacked.
	snapshotted := s.tookRows && (r.requested || r.onStale == "snapshot" || slices.Contains(s.gotRows, t.name))
	// A sink may be owed none of the rows of a table that the file gives it for the first time.
	given := slices.Contains(s.regained, t.name.table[0]) || slices.Contains(r.returned, t.name)
	first := given && !s.took[t.name] && (!r.initial || !s.takesRows() || s.widened)
	s.took[t.name] = true
	switch equal := len(missing)+len(extra) == 0; {
	case s.needsDump || first && !equal && !isStale:
		s.loadDump(t, rows)
	case !s.takesChanges():
		r.count("comparisons", "excused: the sink's ops are narrowed")
	case isStale && equal:
		r.count("comparisons", "excused: stale, though equal")
	case isStale:
		r.count("comparisons", "excused: stale, and different")
	case equal:
		r.count("comparisons", "made: equal")
	case len(missing) == 0 && snapshotted && (t.lostDeletes || s.widened):
		r.count("comparisons", "made: equal, but for unlogged deletes")
		s.loadDump(t, rows)
	default:
		r.failDifferent(s, t, "which is not stale", missing, extra)
	}
}

func (r *round) forgetCauses() {
	clear(r.causes)
	r.requested, r.returned = false, nil
	for _, t := range r.tables {
		if r.captures(t.name) {
			t.truncated, t.refitted, t.lostDeletes = false, false, false
		}
	}
	for _, s := range r.sinks {
		s.needsDump, s.widened, s.tookRows, s.regained, s.gotRows = false, false, s.takesRows(), nil, nil
	}
}

// mend ends the staleness of each table that a sink takes, and returns what else is stale.
func (r *round) mend(stale map[sinkTable]string, dumps map[*table][]values) map[sinkTable]string {
	staleFor := func(s *sink, stale map[sinkTable]string) []*table {
		return those(r.takes(s), func(t *table) bool {
			_, is := stale[sinkTable{s.name, t.name.String()}]
			return is
		})
	}
	dismissed := map[*sink]bool{}
	for _, s := range r.sinks {
		var args []string
		for _, t := range staleFor(s, stale) {
			args = append(args, "--table", t.name.String())
		}
		if args == nil {
			continue
		}
		if dismissed[s] = !s.takesRows() || r.mending.chance(20); dismissed[s] {
			args = append(args, "--dismiss")
		}
		r.finish("snapshot", append(args, "--sink", s.name)...)
	}
	if len(dismissed) == 0 {
		return stale
	}
	left := r.settle()
	for _, s := range r.sinks {
		for _, t := range staleFor(s, left) {
			r.t.Fatalf("not mended: %s is still stale for sink %s", t.name, s.name)
		}
		for _, t := range staleFor(s, stale) {
			if dismissed[s] {
				r.count("checks", "stale tables dismissed")
			} else if missing, extra := s.difference(t, dumps[t]); len(missing) > 0 {
				r.failDifferent(s, t, "after the snapshot that ended its staleness", missing, extra)
			} else {
				r.count("comparisons", "made: all rows, after a mending snapshot")
			}
			s.loadDump(t, dumps[t])
		}
		s.gotRows = nil
	}
	return left
}
