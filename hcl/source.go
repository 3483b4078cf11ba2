package hcl

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/serverurl"
)

// ParseSource returns the Type and URL of the source that a database's URL
// names. It reads the URL as a pipeline file's is read, so a password need not be escaped.
func ParseSource(url string) (gateway.Source, error) {
	kind := serverurl.KindOf(url)
	if kind != serverurl.Postgres && kind != serverurl.MySQL {
		return gateway.Source{}, errors.New("invalid database URL: write " + serverurl.Postgres.Example + " or " + serverurl.MySQL.Example)
	}
	normal, err := kind.Normalize(url)
	if err != nil {
		return gateway.Source{}, fmt.Errorf("invalid database URL: %w", err)
	}
	return gateway.Source{Type: kind.Name, URL: normal}, nil
}
