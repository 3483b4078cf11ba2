package decode

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/sluice/sluice/hcl/internal/eval"
	"github.com/sluice/sluice/internal/suggest"
)

// block is one block, checked against its Kind.
type block struct {
	*decoder
	*hcl.Block
	// kind is its name in Schema.
	kind string
	// variant is the block's type, or "" if it has none or a wrong one.
	variant string
	content *hcl.BodyContent
	values  map[string]eval.Value
	// meant holds names that a reported mistake stands for, so that they are not also reported as missing.
	meant map[string]bool
}

func (d *decoder) open(source *hcl.Block) *block { return d.openAs(source.Type, source) }

func (d *decoder) openAs(kindName string, source *hcl.Block) *block {
	kind, variant := Schema[kindName], ""
	if kind.Types != nil {
		var names []string
		for _, variant := range kind.Types {
			names = append(names, variant.Name)
		}
		variant = d.choose(source.Labels[0], names, source.LabelRanges[0], source.Type+" "+kind.Labels[0])
	}
	return d.openVariant(kindName, variant, source)
}

func (d *decoder) openVariant(kindName, variant string, source *hcl.Block) *block {
	b := &block{decoder: d, Block: source, kind: kindName, variant: variant, values: map[string]eval.Value{}, meant: map[string]bool{}}
	kind, schema := Schema[kindName], &hcl.BodySchema{}
	for _, name := range kind.attributes(b.variant) {
		schema.Attributes = append(schema.Attributes, hcl.AttributeSchema{Name: name})
	}
	for _, name := range kind.Blocks {
		schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: name, LabelNames: Schema[name].Labels})
	}
	content, diags := source.Body.Content(schema)
	b.content = content
	for _, diag := range diags {
		b.explain(diag)
	}
	return b
}

// attributes lists those of one type or, for "", of all types.
func (k Kind) attributes(variant string) []string {
	var names []string
	for _, t := range k.Types {
		for _, name := range t.Attributes {
			if (variant == "" || variant == t.Name) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return slices.Concat(k.Attributes, names)
}

// explain records a complaint about the block's shape, with better advice than the parser can give.
func (b *block) explain(diag *hcl.Diagnostic) {
	kind := Schema[b.kind]
	attributes := kind.attributes(b.variant)
	name := strings.Trim(string(diag.Subject.SliceBytes(b.file.Text)), `"`)
	for _, child := range kind.Blocks {
		if strings.HasSuffix(diag.Summary, " for "+child) || diag.Summary == "Unsupported argument" && name == child && !slices.Contains(attributes, name+"s") {
			b.meant[child] = true
			b.Mistake(*diag.Subject, diag.Summary, fmt.Sprintf("Write it as a block: %s.", Schema[child].Example))
			return
		}
	}
	if !strings.HasPrefix(diag.Summary, "Unsupported ") && diag.Summary != "Extraneous JSON object property" {
		b.Diagnostics = append(b.Diagnostics, diag)
		return
	}
	allowed := slices.Concat(attributes, kind.Blocks)
	advice := ""
	if name == "table" && b.kind == "sink" {
		advice = `Did you mean "tables"? `
	} else if meant := closest(name, allowed); meant == name {
		b.meant[name], advice = true, fmt.Sprintf("It is an attribute: write %s = .... ", name)
	} else if homes := homesOf(name); homes != "" && (meant == "" || slices.Contains(Schema[sinkTable].Attributes, name) || slices.Contains(kind.attributes(""), name) && synonyms[name] != meant) {
		advice = fmt.Sprintf("It belongs in %s. ", homes)
	} else if meant != "" {
		b.meant[meant], advice = true, fmt.Sprintf("Did you mean %q? ", meant)
	}
	summary := diag.Summary
	if len(name) <= MaxNameLength {
		summary = fmt.Sprintf("%s %q", summary, name)
	}
	b.Diagnostics = append(b.Diagnostics, &hcl.Diagnostic{
		Severity: hcl.DiagError, Subject: diag.Subject, Summary: summary,
		Detail: fmt.Sprintf("%s%s takes: %s.", advice, b.title(), strings.Join(allowed, ", ")),
	})
}

func (b *block) title() string {
	switch {
	case b.Type == topLevel:
		return "The top level"
	case b.kind == sinkTable:
		return "A sink's table block"
	case b.kind == optionsBlock:
		return fmt.Sprintf("For format %s, %s", b.variant, b.kind)
	case b.variant != "":
		return fmt.Sprintf("Block %s %q", b.Type, b.variant)
	}
	return "Block " + b.Type
}

// homesOf names the blocks that have an attribute or block of this name.
func homesOf(name string) string {
	var homes []string
	for _, blockName := range slices.Sorted(maps.Keys(Schema)) {
		kind := Schema[blockName]
		if blockName == sinkTable {
			blockName = "a table block inside a sink"
		}
		if slices.Contains(kind.Attributes, name) || slices.Contains(kind.Blocks, name) {
			homes = append(homes, cmp.Or(blockName, "the top level"))
		}
		for _, variant := range kind.Types {
			switch {
			case !slices.Contains(variant.Attributes, name):
			case blockName == optionsBlock:
				homes = append(homes, fmt.Sprintf("the %s of a sink with format = %q", blockName, variant.Name))
			default:
				homes = append(homes, fmt.Sprintf("%s %q", blockName, variant.Name))
			}
		}
	}
	return strings.Join(homes, " or ")
}

func closest(word string, choices []string) string {
	if synonym := synonyms[strings.ToLower(word)]; slices.Contains(choices, synonym) && !slices.Contains(choices, word) {
		return synonym
	}
	return suggest.Closest(word, choices)
}

// choose returns the choice that word spells, in any letter case and with - for _, or records a mistake and returns "".
func (d *decoder) choose(word string, choices []string, at hcl.Range, what string) string {
	word = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(word)), "-", "_")
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.ReplaceAll(choice, "-", "_") == word }); i >= 0 {
		return choices[i]
	}
	advice := "Write " + suggest.List(choices) + "."
	if meant := closest(word, choices); meant != "" {
		advice = fmt.Sprintf("Did you mean %q? %s", meant, advice)
	}
	d.Mistake(at, "Invalid "+what, advice)
	return ""
}

// children returns the nested blocks of one kind, unopened.
func (b *block) children(name string) hcl.Blocks { return b.content.Blocks.OfType(name) }

// child opens the nested block of which there may be only one, or returns nil.
func (b *block) child(name string) *block {
	if source := b.onlyChild(name); source != nil {
		return b.open(source)
	}
	return nil
}

func (b *block) onlyChild(name string) *hcl.Block {
	found := b.children(name)
	if len(found) == 0 {
		return nil
	}
	for _, extra := range found[1:] {
		advice := "Merge them, or remove one."
		if name == "pipeline" || name == "source" {
			advice = "Give each " + name + " a file of its own."
		}
		b.Mistake(extra.DefRange, "Duplicate "+name+" block", fmt.Sprintf("There is already one on line %d. %s", found[0].DefRange.Start.Line, advice))
	}
	return found[0]
}

// requireChild records a mistake unless there is a nested block of this kind.
func (b *block) requireChild(name string) {
	if len(b.children(name)) == 0 && !b.meant[name] {
		b.Mistake(b.DefRange, "Missing "+name+" block", fmt.Sprintf("Add one, such as %s.", Schema[name].Example))
	}
}

// at returns where an attribute's value is written or, if it is not, the block's header.
func (b *block) at(name string) hcl.Range {
	if attribute := b.content.Attributes[name]; attribute != nil {
		return attribute.Expr.Range()
	}
	return b.DefRange
}

func (b *block) invalid(name, advice string) { b.Mistake(b.at(name), "Invalid "+name, advice) }
