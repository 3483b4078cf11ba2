package sqltext

import "github.com/sluice/sluice/gateway"

// The server logs only statements that it has run. So these take whatever stands
// in a name's place for a name, and need only not fail on other text.

func (ts tokens) from(i int) tokens { return ts[min(i, len(ts)):] }

// isNumeric reports whether the token can be part of a number.
func (t token) isNumeric() bool {
	return t.is("+", "-", ".") || t.kind == word && t.text[0] >= '0' && t.text[0] <= '9'
}

// tableName reads the name at i, and returns the index after it.
func (ts tokens) tableName(i int, session Session) (gateway.TableName, int) {
	if ts.at(i + 1).is(".") {
		return session.table(ts.at(i).text, ts.at(i+2).text), i + 3
	}
	i = ts.skip(i, ".") // MariaDB's .name
	return session.table("", ts.at(i).text), i + 1
}

// columnName reads the name at i, which MariaDB lets a table's name qualify, and returns the index after it.
func (ts tokens) columnName(i int) (string, int) {
	for i = ts.skip(i, "."); ts.at(i + 1).is("."); {
		i += 2
	}
	return ts.at(i).text, i + 1
}

// closer returns the index of the parenthesis that closes the one at i, or len(ts).
func (ts tokens) closer(i int) int {
	for depth := 0; i < len(ts); i++ {
		if ts[i].is("(") {
			depth++
		} else if ts[i].is(")") {
			if depth--; depth == 0 {
				break
			}
		}
	}
	return i
}

// split cuts at the commas that are outside parentheses.
func (ts tokens) split() (items []tokens) {
	start := 0
	for i := 0; i < len(ts); i++ {
		if ts[i].is("(") {
			i = ts.closer(i)
		} else if ts[i].is(",") {
			items, start = append(items, ts[start:i]), i+1
		}
	}
	return append(items, ts[start:])
}

// list returns the items between the parenthesis at i and its closer, or nil if there is none at i.
func (ts tokens) list(i int) []tokens {
	if !ts.at(i).is("(") {
		return nil
	}
	return ts[i+1 : ts.closer(i)].split()
}

// outside drops what is in parentheses, and the closing one. It turns (NULL) into NULL.
func (ts tokens) outside() (kept tokens) {
	for i := 0; i < len(ts); i++ {
		t := ts[i]
		if t.is("(") {
			if ts.at(i+1).is("NULL") && ts.at(i+2).is(")") {
				t = ts[i+1]
			}
			i = ts.closer(i)
		}
		kept = append(kept, t)
	}
	return kept
}
