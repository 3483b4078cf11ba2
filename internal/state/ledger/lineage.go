package ledger

import (
	"errors"
	"slices"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
)

// Lineage follows a table that a rule concerns through its migrations. It holds names, and no value.
// A table that has a number is known by that. Any other is known by its name at the checkpoint.
type Lineage struct {
	// ID and Numbering are as in a source.Catalog.
	ID        uint32            `json:"id,omitempty"`
	Numbering string            `json:"numbering,omitempty"`
	Name      gateway.TableName `json:"name"`
	// Names and Copies are as in a shape.Past.
	Names   []gateway.TableName `json:"names,omitempty"`
	Copies  []gateway.TableName `json:"copies,omitempty"`
	Columns []*LineageColumn    `json:"columns"`

	// Left is the name that it gave up last, until another table takes it.
	Left gateway.TableName `json:"left,omitzero"`
	// GoneAt is where the stream found it gone. It is kept for a table that takes its place, as from a dump.
	GoneAt gateway.Position `json:"gone_at,omitzero"`
}

// LineageColumn is one column of a Lineage, under the latest name that is known.
type LineageColumn struct {
	shape.Column
	// Number and Unsent are a source.Attribute's, if it has one.
	Number int  `json:"number,omitempty"`
	Unsent bool `json:"unsent,omitempty"`
	// Lately has the names that it has had since the last looks, under which a copy may have it.
	Lately []string `json:"lately,omitempty"`
	// Was is what was last done to it.
	Was shape.Treatment `json:"was,omitempty"`
	// Dropped says that the catalog no longer has it. PassedAt is where the stream got past its last row.
	Dropped  bool             `json:"dropped,omitempty"`
	PassedAt gateway.Position `json:"passed_at,omitzero"`
}

// LineageRecord names a Lineage's record.
func LineageRecord(id uint32, name gateway.TableName) string {
	if id != 0 {
		return lineagePrefix + strconv.FormatUint(uint64(id), 10)
	}
	return lineagePrefix + name.String()
}

func (l *Lineage) validate() error {
	if l.Name.Name == "" || slices.Contains(l.Columns, nil) {
		return errors.New("a name or a column is missing")
	}
	return nil
}
