package decode

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/formats"
)

const optionsBlock = "format_options"

var formatsWithOptions = formats.Table.Where(func(t *format.Type) bool { return len(t.Options) > 0 })

func optionTypes() (types []Type) {
	for _, kind := range formatsWithOptions.Entries {
		types = append(types, Type{kind.String(), kind.OptionNames()})
	}
	return types
}

// sinkFormat reads the registry and the options, and refuses what the format does not allow.
func sinkFormat(b *block, s *gateway.Sink) {
	child := b.child("registry")
	if child != nil {
		s.Registry = registry(child)
	}
	if s.Format == "" && !b.unset("format") {
		return // unknown, or refused already
	}
	kind, err := formats.Table.Find(string(cmp.Or(s.Format, gateway.JSON)))
	if err != nil {
		return
	}
	if child != nil && !kind.HasSchemas {
		names := formats.Table.Where(func(t *format.Type) bool { return t.HasSchemas }).Names()
		b.Mistake(child.DefRange, fmt.Sprintf("A registry is for the %s format", declare.Choice(names)),
			fmt.Sprintf("Set format = %s, or remove the registry block.", declare.QuotedChoice(names)))
	}
	b.report(kind.Conflicts(s))
	s.FormatOptions = formatOptions(b, kind)
}

func formatOptions(sink *block, kind *format.Type) map[string]string {
	source := sink.onlyChild(optionsBlock)
	if source == nil {
		return nil
	}
	if len(kind.Options) == 0 {
		sink.Mistake(source.DefRange, fmt.Sprintf("Format %s has no options", kind),
			fmt.Sprintf("Remove the block, or set format = %s.", declare.QuotedChoice(formatsWithOptions.Names())))
		return nil
	}
	b, set := sink.openVariant(optionsBlock, kind.String(), source), map[string]string{}
	for _, option := range kind.Options {
		var value string
		switch {
		case option.IsSwitch():
			value = b.boolean(option.Name)
		case option.Choices != nil:
			value = choice(b, option.Name, option.Choices...)
		default:
			value = b.text(option.Name)
		}
		if value != "" {
			set[option.Name] = value
			if fix := option.Misuse(set); fix != "" && (option.Needs == "" || entryBlock{b}.Known(option.Needs)) {
				b.invalid(option.Name, strings.ToUpper(fix[:1])+fix[1:]+".")
			}
		}
	}
	return set
}
