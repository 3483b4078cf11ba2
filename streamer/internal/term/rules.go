package term

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/lineage"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// unnamed stands for any column that no rule mentions, which only an allow-list hides.
const unnamed = "\x00"

// hiding compares the file's table blocks with those under which a buffer was written. It goes by
// what they do to the tables, so that a block may follow a table or a column to its new name.
type hiding struct {
	pipeline *gateway.Pipeline
	book     *ledger.Book
	found    source.Catalog
	// sink is the buffer's, and blocks has a digest of each of its table blocks.
	sink   *gateway.Sink
	blocks []ledger.Block
}

// present returns the file's rules as they are stored.
func (h hiding) present() (rules []ledger.Rule) {
	for _, rule := range h.pipeline.Tables {
		rules = append(rules, h.stored(rule))
	}
	for _, rule := range h.sink.Rules {
		own := h.stored(rule.TableRule)
		own.OfSink = true
		for _, block := range h.blocks {
			if block.Table == own.Table {
				own.Shape = block.Where + block.Body
			}
		}
		if own.Shape != "" || len(shape.Mentioned(rule.TableRule)) > 0 {
			rules = append(rules, own)
		}
	}
	return rules
}

func (h hiding) stored(rule gateway.TableRule) ledger.Rule {
	return ledger.Rule{Table: rule.Table.String(), Columns: rule.Columns, Exclude: rule.ExcludeColumns, Mask: rule.Mask, Key: h.tag(rule.MaskKey)}
}

// tag is too short to find a key by.
func (h hiding) tag(key string) string {
	if key == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(h.book.Head.Owner + key))
	return fmt.Sprintf("%x", sum[:3])
}

// exposed names something that the present rules hide and the earlier ones did not, or returns "".
func (h hiding) exposed(earlier []ledger.Rule) string {
	present := h.present()
	// Nothing tells whether one filter lets less pass than another.
	for _, rule := range present {
		if rule.OfSink && !slices.ContainsFunc(earlier, rule.Equal) {
			return "what the sink's own block for " + rule.Table + " now leaves out"
		}
	}
	ofSink := func(rule ledger.Rule) bool { return rule.OfSink }
	earlier, present = slices.DeleteFunc(slices.Clone(earlier), ofSink), slices.DeleteFunc(present, ofSink)
	if len(present) == 0 || slices.EqualFunc(earlier, present, ledger.Rule.Equal) {
		return ""
	}
	was, is := h.under(earlier), h.under(present)
	for _, captured := range h.found.Tables {
		name := captured.Table.TableName
		before, now := was.Past(name, captured.Relation), is.Past(name, captured.Relation)
		for _, column := range captured.Table.Columns {
			if was.treat(name, before, column.Name).shows(is.treat(name, now, column.Name)) {
				return fmt.Sprintf("column %q of %s", column.Name, name)
			}
		}
	}
	// The buffer may also hold tables and columns that are gone. Of those, only the names in the rules are left.
	for i, rule := range is.List {
		if !slices.ContainsFunc(earlier, present[i].Equal) {
			if exposed := h.exposedAndGone(was, is, rule); exposed != "" {
				return exposed
			}
		}
	}
	return ""
}

func (h hiding) exposedAndGone(was, is tracked, rule gateway.TableRule) string {
	hidden, followed := slices.Concat(rule.ExcludeColumns, slices.Sorted(maps.Keys(rule.Mask))), false
	for _, captured := range h.found.Tables {
		name := captured.Table.TableName
		before, now := was.Past(name, captured.Relation), is.Past(name, captured.Relation)
		if !shape.Follows(rule, name, now) {
			continue
		}
		followed = true
		if was.treat(name, before, unnamed).shows(is.treat(name, now, unnamed)) {
			return "former columns of " + name.String()
		}
		for _, column := range hidden {
			// A name that a column has or had was judged with that column.
			has := func(c gateway.Column) bool {
				return is.Same(c.Name, column) || is.Among(is.Column(now, c.Name).Formerly, column)
			}
			if !slices.ContainsFunc(captured.Table.Columns, has) && was.treat(name, before, column).shows(is.treat(name, now, column)) {
				return fmt.Sprintf("column %q of %s", column, name)
			}
		}
	}
	if followed {
		return ""
	}
	return "columns of " + rule.Table.String()
}

// tracked is some rules, with the tables' past as they see it.
type tracked struct {
	shape.Rules
	*lineage.Trackers
}

func (h hiding) under(stored []ledger.Rule) tracked {
	pipeline := *h.pipeline
	pipeline.Tables, pipeline.Sinks = nil, nil
	for _, rule := range stored {
		pattern, err := gateway.ParsePattern(rule.Table)
		if err != nil {
			continue // it then counts as having hidden nothing
		}
		// The file's own pattern knows whether the database folds names.
		if i := slices.IndexFunc(h.pipeline.Tables, func(r gateway.TableRule) bool { return r.Table.String() == rule.Table }); i >= 0 {
			pattern = h.pipeline.Tables[i].Table
		}
		pipeline.Tables = append(pipeline.Tables, gateway.TableRule{
			Table: pattern, Columns: rule.Columns, ExcludeColumns: rule.Exclude, Mask: rule.Mask, MaskKey: rule.Key,
		})
	}
	return tracked{shape.RulesOf(&pipeline), lineage.Open(&pipeline, lineage.Shaping{}, h.book, h.found)}
}

// treated is what is done to a column.
type treated struct {
	treatment shape.Treatment
	key       string
}

// treat goes by the rules alone: a floor is the lineage's, and may be newer than the buffer.
func (t tracked) treat(table gateway.TableName, past shape.Past, name string) treated {
	column := t.Column(past, name)
	column.Floor = shape.Sent
	treatment, key := t.Treat(table, past, column)
	return treated{treatment, key}
}

func (t treated) shows(now treated) bool {
	return t.treatment < now.treatment || t.treatment == shape.Hashed && now.treatment == shape.Hashed && t.key != now.key
}
