package migration

// A kind of migration returns false, and does nothing, if no table fits it.
type kind struct {
	name   string
	weight int
	run    func(*round) bool
}

// harmless kinds must not make a table stale.
var harmless = []kind{
	{"harmless: vacuum or analyze", 2, (*round).vacuum},
	{"harmless: index", 2, (*round).addIndex},
	{"harmless: comment", 1, (*round).comment},
	{"harmless: empty partition", 2, (*round).addPartition},
	{"harmless: nullable column", 2, (*round).addNullable},
}

var risky = []kind{
	{"table: rename", 5, (*round).renameTable},
	{"table: rename out of or into the selection", 4, (*round).renameAcross},
	{"table: rename there and back", 3, (*round).renameAndBack},
	{"table: move to another schema", 3, (*round).moveTable},
	{"table: swap", 3, (*round).swapTables},
	{"table: copy with LIKE", 3, (*round).copyLike},
	{"table: copy with AS", 3, (*round).copyAs},
	{"table: online schema change", 4, (*round).changeOnline},
	{"table: create", 2, (*round).createAnother},
	{"table: drop", 4, (*round).dropAny},
	{"table: drop and create again", 3, (*round).recreate},
	{"table: truncate", 2, (*round).truncate},
	{"table: rewrite", 1, (*round).rewrite},
	{"table: change the key", 4, (*round).changeKey},

	{"column: rename a hidden one", 4, (*round).renameHidden},
	{"column: rename a visible one", 2, (*round).renameVisible},
	{"column: rename one of the key", 2, (*round).renameKey},
	{"column: rename, and use its name again", 3, (*round).renameAndReplace},
	{"column: swap names", 3, (*round).swapColumns},
	{"column: drop", 2, (*round).dropAnyColumn},
	{"column: drop, and add another", 3, (*round).dropAndAdd},
	{"column: add one that a rule names", 2, (*round).addRuled},
	{"column: add with a default", 3, (*round).addWithDefault},
	{"column: set a default", 1, (*round).setDefault},
	{"column: retype", 5, (*round).retypeAny},
	{"column: enum labels", 2, (*round).changeLabels},

	{"partition: attach", 3, (*round).attachPartition},
	{"partition: detach", 3, (*round).detachPartition},
	{"partition: truncate", 2, (*round).truncatePartition},
	{"partition: drop", 2, (*round).dropPartition},
	{"partition: exchange", 3, (*round).exchangePartition},

	{"postgres: logging off and on", 4, (*round).unlog},
	{"postgres: out of the publication", 2, (*round).unpublish},
	{"postgres: publication omits an operation", 2, (*round).omitOperation},
	{"postgres: replica identity", 1, (*round).changeIdentity},
}

var edits = []kind{
	{"edit: a table out of the file, or back", 3, (*round).toggleExclusion},
	{"edit: tables out of a sink, or back", 3, (*round).toggleSinkTables},
	{"edit: a sink's ops narrowed, or widened", 3, (*round).toggleOps},
	{"edit: a sink added", 1, (*round).addSink},
}

// draw runs one of the kinds, and returns its name.
func (r *round) draw(kinds []kind) string {
	var urn []kind
	for _, k := range kinds {
		for range k.weight {
			urn = append(urn, k)
		}
	}
	for {
		k, start := pick(r.dice, urn...), len(r.history)
		r.note("%s", k.name)
		if k.run(r) {
			r.update()
			return k.name
		}
		r.history = r.history[:start]
	}
}
