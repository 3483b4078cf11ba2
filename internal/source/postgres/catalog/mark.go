package catalog

import (
	"encoding/json"
	"strings"

	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// A publication that Sluice did not create gets a line in its comment for each slot that was adopted with it.
func markPrefix(slot string) string { return "Sluice reads it from slot " + slot + " as " }

// OwnerIn returns the OwnerName that a publication's comment gives a slot, or "".
func OwnerIn(comment, slot string) string {
	var own Comment
	if text, ours := strings.CutPrefix(comment, commentPrefix); ours && json.Unmarshal([]byte(text), &own) == nil && own.Slot == slot {
		return own.Owner
	}
	for line := range strings.SplitSeq(comment, "\n") {
		if name, marked := strings.CutPrefix(line, markPrefix(slot)); marked {
			return name
		}
	}
	return ""
}

// Marks reports whether its comment gives the slot to the owner.
func (p *Publication) Marks(slot, owner string) bool {
	return OwnerIn(p.text, slot) == OwnerName(owner)
}

// MarkSQL returns the statement that makes the comment on a DBA's publication give a slot to the owner or, if that is "",
// to nobody. It returns none if the comment says so already, or is not this role's to change.
func (p *Publication) MarkSQL(slot, owner string) []string {
	var lines []string
	for line := range strings.SplitSeq(p.text, "\n") {
		if p.text != "" && !strings.HasPrefix(line, markPrefix(slot)) {
			lines = append(lines, line)
		}
	}
	if owner != "" {
		lines = append(lines, markPrefix(slot)+OwnerName(owner))
	}
	text := strings.Join(lines, "\n")
	if !p.Owned || text == p.text || strings.HasPrefix(p.text, commentPrefix) {
		return nil
	}
	return []string{"COMMENT ON PUBLICATION " + p.SQL + " IS " + connect.Literal(text)}
}
