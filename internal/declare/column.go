package declare

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
)

// ListsColumn reports whether one of the names is that column's. MySQL ignores their letter case.
func ListsColumn(source *gateway.Source, names []string, column string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return name == column || source.Type == "mysql" && strings.EqualFold(name, column)
	})
}
