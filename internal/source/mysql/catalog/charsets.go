package catalog

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/sluice/sluice/internal/source/mysql/column"
	"github.com/sluice/sluice/internal/source/mysql/connect"
)

// Charsets learns the server's character sets as they are needed.
type Charsets struct {
	mu          sync.Mutex
	byName      map[string]*column.Charset
	byCollation map[int]string
}

// Named returns the character set of that name.
func (cs *Charsets) Named(ctx context.Context, conn *connect.Conn, name string) (*column.Charset, error) {
	cs.mu.Lock()
	charset := cs.byName[name]
	cs.mu.Unlock()
	if charset != nil {
		return charset, nil
	}
	row, err := conn.Row(ctx,
		"SELECT maxlen FROM information_schema.character_sets WHERE character_set_name = "+connect.Literal(name))
	if err != nil {
		return nil, fmt.Errorf("looking up character set %s: %w", name, err)
	}
	charset = column.NewCharset(name, max(connect.Int(row[0]), 1))
	if query := charset.MappingQuery(); query != "" {
		rows, err := conn.Rows(ctx, query)
		if err != nil {
			return nil, fmt.Errorf("reading character set %s: %w", name, err)
		}
		for _, row := range rows {
			charset.Learn([]byte(row[0]), []byte(row[1]), []byte(row[2]))
		}
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.byName == nil {
		cs.byName = map[string]*column.Charset{}
	}
	cs.byName[name] = charset
	return charset, nil
}

// OfCollation returns a collation's character set.
func (cs *Charsets) OfCollation(ctx context.Context, pool *connect.Pool, id int) (charset *column.Charset, err error) {
	cs.mu.Lock()
	charset = cs.byName[cs.byCollation[id]]
	cs.mu.Unlock()
	if charset != nil {
		return charset, nil
	}
	err = pool.With(ctx, func(conn *connect.Conn) error {
		rows, err := conn.Rows(ctx, "SELECT character_set_name FROM information_schema.collations WHERE id = "+strconv.Itoa(id))
		if err == nil && len(rows) == 0 && conn.Server.MariaDB { // its UCA 14 collations have their ids only here
			rows, err = conn.Rows(ctx,
				"SELECT character_set_name FROM information_schema.collation_character_set_applicability WHERE id = "+strconv.Itoa(id))
		}
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			return fmt.Errorf("the binlog uses collation %d, which the server does not list", id)
		}
		charset, err = cs.Named(ctx, conn, rows[0][0])
		return err
	})
	if err != nil {
		return nil, err
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.byCollation == nil {
		cs.byCollation = map[int]string{}
	}
	cs.byCollation[id] = charset.Name
	return charset, nil
}
