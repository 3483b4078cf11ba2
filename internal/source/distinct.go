package source

import "github.com/sluice/sluice/gateway"

// Distinct returns an emit for Read that passes each row once, since several of a split's Keys may find the same.
func Distinct(split gateway.Split, emit func(gateway.Row) error) func(gateway.Row) error {
	if len(split.Keys) == 0 {
		return emit
	}
	seen := map[string]bool{}
	return func(row gateway.Row) error {
		key := string(split.Table.AppendKey(nil, row))
		if seen[key] {
			return nil
		}
		seen[key] = true
		return emit(row)
	}
}
