package migration

func (r *round) vacuum() bool {
	t := r.anyTable(always)
	r.exec("%s %s", r.either(pick(r.dice, "vacuum", "analyze", "vacuum (freeze, analyze)"), "analyze table"), t.name)
	return true
}

func (r *round) addIndex() bool {
	t, index := r.anyTable(always), r.fresh("index")
	concurrently := ""
	if r.postgres() && t.partitions == nil && r.chance(30) {
		concurrently = "concurrently "
	}
	r.exec("create index %s%s on %s (%s)", concurrently, index, t.name, pick(r.dice, t.alt, t.tenant).name())
	if r.perhapsWrite(t); r.chance(50) {
		r.exec("drop index %s", r.either(t.name.schema+"."+index, index+" on "+t.name.String()))
	}
	return true
}

func (r *round) comment() bool {
	r.exec(r.either("comment on table %s is '%s'", "alter table %s comment = '%s'"), r.anyTable(always).name, r.fresh("note "))
	return true
}

func (r *round) addNullable() bool {
	t := r.anyTable(roomy)
	if t == nil {
		return false
	}
	r.addColumn(t, r.newColumn(r.freshColumn(), pick(r.dice, "int", "varchar(40)", "varchar(40)", "enum")), "")
	r.perhapsWrite(t)
	return true
}
