package migration

func (r *round) toggleExclusion() bool {
	if back := r.excluded; back != (name{}) {
		r.note("%s is back in the file", back)
		r.excluded, r.returned = name{}, append(r.returned, back)
		r.allowTruncate(back, madeUp)
		return true
	}
	// A file may not exclude a table that one of its blocks names outright.
	t := r.anyTable(func(t *table) bool {
		u := r.ruleAt(t.name)
		return r.captures(t.name) && r.tableFree(t) && (u == nil || u.pattern)
	})
	if t != nil {
		r.note("the file excludes %s", t.name)
		r.excluded, t.refitted = t.name, true
	}
	return t != nil
}

func (r *round) toggleSinkTables() bool {
	if s := pick(r.dice, those(r.sinks, func(s *sink) bool { return s.omits != 0 })...); s != nil {
		r.note("sink %s takes all tables again", s.name)
		s.regained, s.omits = append(s.regained, s.omits), 0
		return true
	}
	// A sink may not leave out a table that one of its blocks names outright.
	t := r.anyTable(func(t *table) bool {
		named := those(r.rules, func(u *rule) bool { return r.sinksHide && !u.pattern && u.table.table[0] == t.name.table[0] })
		return r.captures(t.name) && len(named) == 0
	})
	if t != nil {
		s := pick(r.dice, r.sinks...)
		s.omits = t.name.table[0]
		r.note("sink %s leaves out tables that start with %c", s.name, s.omits)
	}
	return t != nil
}

func (r *round) toggleOps() bool {
	s := pick(r.dice, those(r.sinks, func(s *sink) bool { return s.ops != s.usualOps })...)
	if s != nil {
		s.ops, s.widened = s.usualOps, true
	} else {
		s = pick(r.dice, r.sinks...)
		s.ops = string(without([]byte(s.ops), pick(r.dice, []byte(s.ops)...)))
	}
	s.tookRows = s.tookRows || s.takesRows()
	r.note("sink %s has ops %s", s.name, s.ops)
	return true
}

func (r *round) addSink() bool {
	if len(those(r.sinks, func(s *sink) bool { return !s.unruled })) > 3 {
		return false
	}
	r.newSink(r.fresh("added"), pick(r.dice, allOps, allOps, liveOps), pick(r.dice, modes...))
	return true
}

func (r *round) newSink(sinkName, ops, mode string) {
	s := &sink{name: sinkName, mode: mode, ops: ops, usualOps: ops, copies: map[name]*replica{}, truncates: map[string]bool{}, took: map[name]bool{}}
	s.tookRows, s.unruled = s.takesRows(), sinkName == unruledSink
	s.needsDump = !s.takesRows() || !r.initial
	r.sinks = append(r.sinks, s)
	r.note("sink %s has ops %s and mode %s", sinkName, ops, mode)
}
