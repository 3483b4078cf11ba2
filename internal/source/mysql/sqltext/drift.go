package sqltext

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// drifts returns the ways in which the clauses may have changed rows that had these columns.
func (a *alteration) drifts(before Columns) (drifts []source.Drift) {
	note := func(name, what string, deletes bool) {
		if what != "" {
			drifts = append(drifts, source.Drift{Reason: fmt.Sprintf("column %q %s", name, what), Column: name, Deletes: deletes})
		}
	}
	for _, d := range a.added {
		note(d.Name, a.judgeAddition(d, before), false)
	}
	for _, m := range a.modified {
		old, known := before.get(m.was)
		note(m.Name, a.judgeModification(old, m.definition), old.Key || !known)
	}
	if a.charset != "" {
		loses, deletes := false, false
		for _, c := range before {
			if isText(c) && !keepsCharacters(c.Charset, a.charset) {
				loses, deletes = true, deletes || c.Key || c.Name == ""
			}
		}
		if loses {
			drifts = append(drifts, source.Drift{Reason: "it was converted to a character set that may lack some characters", Deletes: deletes})
		}
	}
	return drifts
}

// judgeAddition says how a new column gives the existing rows a value, or returns "".
func (a *alteration) judgeAddition(d definition, before Columns) string {
	dropped := false
	for from, to := range a.renames {
		dropped = dropped || to == "" && strings.EqualFold(from, d.Name)
	}
	switch _, existed := before.get(d.Name); {
	case existed && !a.frees(d.Name):
		return "" // ADD COLUMN IF NOT EXISTS
	case d.generated:
		return "was added as a generated column"
	case d.AutoIncrement:
		return "was added with AUTO_INCREMENT"
	case d.hasDefault:
		return "was added with a default"
	case d.NotNull || slices.Contains(a.newKey, strings.ToLower(d.Name)):
		return "was added as NOT NULL"
	case dropped && existed:
		return "was dropped and added again" // consumers may see no change of shape at all
	}
	return ""
}

// judgeModification says how a new definition may have changed a column's values, or returns "".
func (a *alteration) judgeModification(old Column, d definition) string {
	strict := a.session.SQLMode&modeStrict != 0
	hadNulls := !old.NotNull && !old.Key
	switch {
	case old.Base == "":
		return "was redefined, and its earlier type is not known"
	case d.generated:
		return "was given a generation expression"
	case d.rounds || !keepsValues(old.Column, d.Column.Column):
		return "was given another type"
	case d.Charset != "" && isText(old) && !keepsCharacters(old.Charset, d.Charset):
		return "was given a character set that may lack some characters"
	// A key that may have had AUTO_INCREMENT all along is let pass: only a row with the key 0 could change.
	case d.AutoIncrement && !old.AutoIncrement && (old.Detailed || !old.Key):
		return "was given AUTO_INCREMENT"
	// Strict mode refuses to replace a NULL, except with the current time.
	case d.NotNull && hadNulls && (!strict || d.Base == "timestamp"):
		return "was made NOT NULL, which may have replaced NULLs"
	}
	return ""
}

var integers = []string{"tinyint", "smallint", "mediumint", "int", "bigint"}

// keepsValues reports whether every value of one type is spelled the same in another.
func keepsValues(from, to gateway.Column) bool {
	sameSign := strings.HasSuffix(from.Type, " unsigned") == strings.HasSuffix(to.Type, " unsigned")
	if to.Base == "" || from.Kind != to.Kind || !sameSign {
		return false
	}
	switch from.Kind {
	case gateway.KindInt, gateway.KindUint:
		return slices.Index(integers, to.Base) >= slices.Index(integers, from.Base)
	case gateway.KindDecimal:
		return to.Scale == from.Scale && to.Length >= from.Length
	case gateway.KindEnum, gateway.KindSet:
		return len(to.Labels) >= len(from.Labels) && slices.Equal(to.Labels[:len(from.Labels)], from.Labels)
	case gateway.KindText, gateway.KindBytes:
		return from.Type == to.Type || holdsStrings(from, to)
	}
	return from.Type == to.Type
}

// largeSizes has the bytes that each TEXT and BLOB type holds.
var largeSizes = map[string]int64{
	"tinytext": 1<<8 - 1, "text": 1<<16 - 1, "mediumtext": 1<<24 - 1, "longtext": 1<<32 - 1,
	"tinyblob": 1<<8 - 1, "blob": 1<<16 - 1, "mediumblob": 1<<24 - 1, "longblob": 1<<32 - 1,
}

func holdsStrings(from, to gateway.Column) bool {
	const maxCharacterBytes = 4
	fromSize, toSize := largeSizes[from.Base], largeSizes[to.Base]
	switch {
	case to.Base == "binary", to.Base == "char" && from.Base != "char":
		return false // the one pads with zeros, and the other drops trailing spaces
	case fromSize > 0:
		return toSize >= fromSize
	case toSize > 0:
		return toSize >= min(int64(from.Length)*maxCharacterBytes, largeSizes["text"])
	}
	return to.Length >= from.Length
}

func isText(c Column) bool {
	return c.Kind == gateway.KindText || c.Kind == gateway.KindEnum || c.Kind == gateway.KindSet
}

// keepsCharacters reports whether a character set has all the characters of another, which is "" if unknown.
func keepsCharacters(from, to string) bool {
	complete := func(name string) bool {
		return slices.Contains([]string{"utf8mb4", "utf16", "utf16le", "utf32", "gb18030"}, name)
	}
	return complete(to) || from == to || (to == "utf8mb3" || to == "ucs2") && from != "" && !complete(from)
}
