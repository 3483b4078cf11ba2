package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/connect"
)

const (
	keysPerQuery = 10_000
	orderTTL     = 10 * time.Second
)

// Rank returns, for each key, how many of the ascending bounds are below it.
func (r *Reader) Rank(ctx context.Context, table *gateway.Table, bounds, keys []gateway.Key) ([]int, error) {
	ranks := make([]int, len(keys))
	if len(bounds) == 0 || len(keys) == 0 {
		return ranks, nil
	}
	misfit := func(key gateway.Key) bool { return len(key) == 0 || len(key) != len(table.Key) }
	if slices.ContainsFunc(bounds, misfit) || slices.ContainsFunc(keys, misfit) {
		return nil, fmt.Errorf("%w: a key does not fit table %s", source.ErrColumnsChanged, table.TableName)
	}
	compare := comparer(table, nil, bounds, keys)
	if compare == nil {
		order, err := r.orderOf(ctx, table)
		if err != nil {
			return nil, err
		}
		compare = comparer(table, order, bounds, keys)
		if compare == nil {
			return ranks, r.rankInDatabase(ctx, order, bounds, keys, ranks)
		}
	}
	for i, key := range keys {
		ranks[i], _ = slices.BinarySearchFunc(bounds, key, compare)
	}
	return ranks, nil
}

// comparer returns the database's order of these keys if Go can reproduce it exactly, or else nil.
func comparer(table *gateway.Table, order *keyOrder, bounds, keys []gateway.Key) func(a, b gateway.Key) int {
	compares := make([]func(a, b []byte) int, len(table.Key))
	for i, index := range table.Key {
		column := table.Columns[index]
		compares[i] = bytes.Compare
		if column.Collation != "" && column.Kind != gateway.KindText {
			return nil // its index has an order of its own
		}
		switch column.Kind {
		case gateway.KindInt:
			compares[i] = compareIntegers
		case gateway.KindBool, gateway.KindHexBytes, gateway.KindTime:
		case gateway.KindDate, gateway.KindTimestamp, gateway.KindTimestampTZ:
			// ISO text sorts by its bytes while the year has four digits and is AD.
			odd := func(key gateway.Key) bool {
				return len(key[i]) < len("2000-01-01") || key[i][4] != '-' || bytes.HasSuffix(key[i], []byte("BC"))
			}
			if slices.ContainsFunc(bounds, odd) || slices.ContainsFunc(keys, odd) {
				return nil
			}
		default:
			if (column.Type != "uuid" || column.Collation != "") && (order == nil || !order.parts[i].bytewise) {
				return nil
			}
		}
	}
	return func(a, b gateway.Key) int {
		for i, compare := range compares {
			if c := compare(a[i], b[i]); c != 0 {
				return c
			}
		}
		return 0
	}
}

// compareIntegers orders decimal numbers without leading zeros.
func compareIntegers(a, b []byte) int {
	magnitude := cmp.Or(cmp.Compare(len(a), len(b)), bytes.Compare(a, b))
	switch aNegative, bNegative := len(a) > 0 && a[0] == '-', len(b) > 0 && b[0] == '-'; {
	case aNegative && bNegative:
		return -magnitude
	case aNegative:
		return -1
	case bNegative:
		return 1
	}
	return magnitude
}

// rankInDatabase sorts keys and bounds together, each key before a bound that equals it, and counts the bounds passed.
func (r *Reader) rankInDatabase(ctx context.Context, order *keyOrder, bounds, keys []gateway.Key, ranks []int) error {
	for first := 0; first < len(keys); first += keysPerQuery {
		var sorted []int
		err := r.db.Transact(ctx, connect.ReadLatest, func(ctx context.Context, conn *pgx.Conn) (err error) {
			sorted, err = order.sort(ctx, conn, slices.Concat(bounds, keys[first:min(first+keysPerQuery, len(keys))]))
			return err
		})
		if err != nil {
			return err
		}
		passed := 0
		for _, i := range sorted {
			if i < len(bounds) {
				passed++
			} else {
				ranks[first+i-len(bounds)] = passed
			}
		}
	}
	return nil
}

// sort returns the indexes of some keys in the keys' order. Of two equal keys the later comes first.
func (o *keyOrder) sort(ctx context.Context, conn *pgx.Conn, keys []gateway.Key) (sorted []int, err error) {
	if err := conn.PgConn().Exec(ctx, o.pathSQL()).Close(); err != nil {
		return nil, err
	}
	terms := o.unnested("k")
	terms = o.each(func(i int, part keyPart) string { return terms[i] + part.forward })
	query := "SELECT k.n FROM " + o.unnest("k") + " ORDER BY " + strings.Join(terms, ", ") + ", k.n DESC"
	err = queryRaw(ctx, conn, query, keyArrays(keys), func(values [][]byte) error {
		n, err := strconv.Atoi(string(values[0]))
		if err != nil || n < 1 || n > len(keys) {
			return fmt.Errorf("the server answered with key number %q", values[0])
		}
		sorted = append(sorted, n-1)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("compare keys in the database: %w", err)
	}
	return sorted, nil
}

// orderCache spares a stream of Rank calls the catalog queries.
type orderCache struct {
	mu      sync.Mutex
	expires time.Time
	orders  map[*gateway.Table]*keyOrder
}

func (c *orderCache) get(table *gateway.Table) *keyOrder {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := time.Now(); now.After(c.expires) {
		c.orders, c.expires = map[*gateway.Table]*keyOrder{}, now.Add(orderTTL)
	}
	return c.orders[table]
}

func (c *orderCache) put(table *gateway.Table, order *keyOrder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.orders[table] = order
}

// orderOf takes no lock on the table, so that DDL on it does not hold up the stream.
func (r *Reader) orderOf(ctx context.Context, table *gateway.Table) (*keyOrder, error) {
	order := r.orders.get(table)
	if order != nil {
		return order, nil
	}
	err := r.db.Transact(ctx, connect.ReadStable, func(ctx context.Context, conn *pgx.Conn) error {
		var oid uint32
		err := connect.EachRow(ctx, conn,
			"SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1 AND c.relname = $2",
			[]any{table.Schema, table.Name}, []any{&oid}, func() {})
		if err != nil {
			return err
		}
		t, err := r.inspect(ctx, conn, oid, table.TableName)
		if err != nil {
			return err
		}
		sameType := func(a, b int) bool { return t.shape.Columns[a].Base == table.Columns[b].Base }
		if !slices.EqualFunc(t.shape.Key, table.Key, sameType) {
			return fmt.Errorf("%w: the key of table %s", source.ErrColumnsChanged, table.TableName)
		}
		order, err = t.loadKeyOrder(ctx, conn)
		return err
	})
	if err != nil {
		return nil, err
	}
	r.orders.put(table, order)
	return order, nil
}
