package decode

import (
	"fmt"
	"regexp"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sluice/sluice/gateway"
)

// plainName matches what is safe in a file name, a Redis key and a metric's label.
var plainName = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_-]*$`)

// name reads a label that names the block. It returns "" for a wrong one.
func (b *block) name(label int) string {
	return b.checkName(cty.NormalizeString(b.Labels[label]), b.LabelRanges[label])
}

func (b *block) checkName(name string, at hcl.Range) string {
	if !plainName.MatchString(name) || len(name) > MaxNameLength {
		b.Mistake(at, "Invalid "+b.Type+" name", fmt.Sprintf(
			"It becomes part of folder names and keys, so use 1 to %d bytes of letters, digits, _ and -, and do not start with -.", MaxNameLength))
		return ""
	}
	return name
}

// pipelineName reads the attribute that replaces the label. The label stands in for one that is unknown or wrong.
func (b *block) pipelineName() {
	b.pipeline.Name = b.name(0)
	if name := b.text("name"); name != "" && b.checkName(name, b.at("name")) != "" {
		b.renamed, b.pipeline.Name = name != b.pipeline.Name, name
	}
}

// checkDerivedNames refuses a pipeline's name of which the source cannot make its default slot and publication.
func (b *block) checkDerivedNames(source *block) {
	at := b.LabelRanges[0]
	if !b.unset("name") {
		if at = b.at("name"); !b.value("name").IsKnown() {
			return
		}
	}
	derived := gateway.Pipeline{Name: b.pipeline.Name}
	derived.SetDefaults()
	switch slot := derived.Source.Slot; {
	case source.unset("slot") && !slotName.MatchString(slot):
		if b.value("name").Outside {
			slot = "sluice_ and that name"
		}
		b.Mistake(at, "The pipeline's name cannot be a slot's name", fmt.Sprintf(
			"The slot would be %s, but Postgres allows only a-z, 0-9 and _, up to %d of them. Rename the pipeline, or set slot in the source block.",
			slot, maxPostgresName))
	case source.unset("publication") && len(derived.Source.Publication) > maxPostgresName:
		b.Mistake(at, "The pipeline's name is too long for a publication's name", "Shorten it, or set publication in the source block.")
	}
}
