package decode

import (
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
)

func (b *block) tableRule() {
	table := b.tableLabel()
	if table.String() != "" && slices.ContainsFunc(b.pipeline.Tables, func(r gateway.TableRule) bool { return r.Table.String() == table.String() }) {
		b.Mistake(b.DefRange, "Duplicate table block", "An earlier block has the same name. Merge the two.")
	}
	b.pipeline.Tables = append(b.pipeline.Tables, b.hiding(table))
}

func (b *block) tableLabel() gateway.Pattern {
	table, _ := b.capturedPattern(item{text: cty.NormalizeString(b.Labels[0]), at: b.LabelRanges[0]})
	return table
}

// hiding reads the attributes that a table block has both in the pipeline and in a sink.
func (b *block) hiding(table gateway.Pattern) gateway.TableRule {
	rule := gateway.TableRule{Table: table}
	rule.Mask, rule.MaskKey = b.masks(), b.exactText("mask_key")
	rule.Columns = b.allowedColumns(rule.Mask)
	excluded, _ := b.list("exclude_columns", `["card_number"]`)
	for _, column := range excluded {
		if _, masked := rule.Mask[column.text]; masked {
			b.Mistake(column.at, "A column is both excluded and masked", "Remove it from exclude_columns or from mask.")
		} else if column.text == "" {
			b.Mistake(column.at, "Invalid element of exclude_columns", "A column's name cannot be empty.")
		} else if declare.ListsColumn(&b.pipeline.Source, rule.Columns, column.text) {
			b.Mistake(column.at, "A column is both listed and excluded", "Remove it from columns to hide it, or from exclude_columns to send it.")
		}
		rule.ExcludeColumns = append(rule.ExcludeColumns, column.text)
	}
	for _, mask := range rule.Mask {
		if mask == gateway.MaskHash && b.unset("mask_key") {
			b.Mistake(b.at("mask"), `"hash" needs a mask_key`,
				`Without a key, anyone could test guesses against the hashes. Add mask_key = env("MASK_KEY"), or use "redact".`)
			break
		}
	}
	return rule
}

// allowedColumns reads the allow-list, which is nil if there is none.
func (b *block) allowedColumns(masks map[string]gateway.Mask) (names []string) {
	columns, whole := b.nonEmptyList("columns", `["id", "status"]`)
	for _, column := range columns {
		if column.text == "" {
			b.Mistake(column.at, "Invalid element of columns", "A column's name cannot be empty.")
		}
		names = append(names, column.text)
	}
	if b.listsPartial = b.listsPartial || !whole; !whole || names == nil {
		return names
	}
	for _, masked := range slices.Sorted(maps.Keys(masks)) {
		if !declare.ListsColumn(&b.pipeline.Source, names, masked) {
			b.Mistake(b.atMask(masked), "A masked column is not listed", "Add it to columns to send it masked, or remove it from mask.")
		}
	}
	return names
}

// atMask returns where a column is named in mask or, if the name is computed, the whole attribute.
func (b *block) atMask(column string) hcl.Range {
	written, _ := hcl.ExprMap(b.content.Attributes["mask"].Expr)
	for _, pair := range written {
		if key, _ := pair.Key.Value(nil); key.RawEquals(cty.StringVal(column)) {
			return pair.Key.Range()
		}
	}
	return b.at("mask")
}

func (b *block) masks() (masks map[string]gateway.Mask) {
	words := b.mapping("mask", `masks, as in { email = "hash", phone = "redact" }`)
	if words != nil {
		masks = map[string]gateway.Mask{}
	}
	for _, column := range slices.Sorted(maps.Keys(words)) {
		masks[column] = gateway.Mask(b.choose(words[column], []string{string(gateway.MaskHash), string(gateway.MaskRedact)}, b.at("mask"), "mask"))
	}
	return masks
}

// mapping returns the known strings to which an attribute maps columns.
func (b *block) mapping(name, toWhat string) map[string]string {
	value := b.value(name)
	if value.IsNull() || !value.IsKnown() {
		return nil
	}
	if kind := value.Type(); !kind.IsObjectType() && !kind.IsMapType() {
		b.invalid(name, "It must map columns to "+toWhat+".")
		return nil
	}
	if written, _ := hcl.ExprMap(b.content.Attributes[name].Expr); len(written) > value.LengthInt() {
		b.invalid(name, "It names a column twice. Keep one.")
	}
	words := map[string]string{}
	for column, element := range value.Elements() {
		if word, known := b.asText(element, name, b.at(name)); known {
			words[column.AsString()] = word
		}
	}
	return words
}
