package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/catalog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
)

// The most that one statement of Rank compares, well within max_allowed_packet.
const (
	rankPairs = 1000
	rankBytes = 1 << 20
)

// compareValues orders two values of a column whose order Go reproduces.
func compareValues(c *gateway.Column, a, b []byte) (int, error) {
	switch c.Kind {
	case gateway.KindInt, gateway.KindUint, gateway.KindDecimal, gateway.KindYear, gateway.KindTime:
		// At one scale and without spare zeros, the longer is the larger.
		minus := []byte{'-'}
		switch negative := bytes.HasPrefix(a, minus); {
		case negative && bytes.HasPrefix(b, minus):
			a, b = b, a
		case negative:
			return -1, nil
		case bytes.HasPrefix(b, minus):
			return 1, nil
		}
		return cmp.Or(cmp.Compare(len(a), len(b)), bytes.Compare(a, b)), nil
	case gateway.KindFloat32, gateway.KindFloat64:
		x, errA := strconv.ParseFloat(string(a), 64)
		y, errB := strconv.ParseFloat(string(b), 64)
		if errA != nil || errB != nil {
			return 0, fmt.Errorf("key column %s has a value that is no %s", c.Name, c.Type)
		}
		return cmp.Compare(x, y), nil
	case gateway.KindEnum, gateway.KindSet:
		x, errA := LabelNumber(c, a)
		y, errB := LabelNumber(c, b)
		return cmp.Compare(x, y), cmp.Or(errA, errB)
	}
	return bytes.Compare(a, b), nil
}

// Rank runs a binary search for all keys at once, so the server is asked once a step, and only about text and UUIDs.
func Rank(ctx context.Context, pool *connect.Pool, table *gateway.Table, bounds, keys []gateway.Key) ([]int, error) {
	misfit := func(key gateway.Key) bool { return len(key) != len(table.Key) }
	if slices.ContainsFunc(bounds, misfit) || slices.ContainsFunc(keys, misfit) {
		return nil, fmt.Errorf("the key of table %s: %w", table.TableName, source.ErrColumnsChanged)
	}
	search := ranker{table: table}
	mayNeedServer := func(i int) bool {
		c := &table.Columns[i]
		return c.Kind == gateway.KindText || table.Engine == gateway.MariaDB && c.Type == "binary(16)"
	}
	if len(bounds) == 0 || len(keys) == 0 || !slices.ContainsFunc(table.Key, mayNeedServer) {
		return search.rank(ctx, bounds, keys)
	}
	var ranks []int
	err := pool.With(ctx, func(conn *connect.Conn) error {
		tables, err := catalog.Describe(ctx, conn, table.TableName)
		if err != nil {
			return err
		}
		now := tables[table.TableName]
		sameKind := func(a, b int) bool { return table.Columns[a].Kind == now.Columns[b].Kind }
		if now == nil || !slices.EqualFunc(table.Key, now.Key, sameKind) {
			return fmt.Errorf("table %s: %w", table.TableName, source.ErrColumnsChanged)
		}
		search.conn, search.now = conn, now
		ranks, err = search.rank(ctx, bounds, keys)
		return err
	})
	return ranks, err
}

type ranker struct {
	table *gateway.Table
	// now and conn are nil if Go orders every column of the key.
	now  *catalog.Table
	conn *connect.Conn
}

func (r *ranker) rank(ctx context.Context, bounds, keys []gateway.Key) ([]int, error) {
	low, high := make([]int, len(keys)), slices.Repeat([]int{len(bounds)}, len(keys))
	narrow := func(k, order int) {
		if middle := (low[k] + high[k]) / 2; order < 0 {
			low[k] = middle + 1
		} else {
			high[k] = middle
		}
	}
	for {
		var asked []int
		var questions []string
		size := 0
		for k := 0; k < len(keys) && len(asked) < rankPairs && size < rankBytes; k++ {
			for low[k] < high[k] {
				order, question, err := r.compare(bounds[(low[k]+high[k])/2], keys[k])
				if err != nil {
					return nil, err
				}
				if question != "" {
					asked, questions, size = append(asked, k), append(questions, question), size+len(question)
					break
				}
				narrow(k, order)
			}
		}
		if asked == nil {
			return low, nil
		}
		answers, err := r.conn.Row(ctx, "SELECT "+strings.Join(questions, " o, ")+" o")
		if err != nil {
			return nil, fmt.Errorf("ordering keys of table %s: %w", r.table.TableName, err)
		}
		for i, k := range asked {
			narrow(k, connect.Int(answers[i]))
		}
	}
}

// compare returns the order of two keys, or an expression that yields it.
func (r *ranker) compare(a, b gateway.Key) (order int, question string, err error) {
	for i := 0; i < len(a) && order == 0 && err == nil; i++ {
		c := &r.table.Columns[r.table.Key[i]]
		if bytes.Equal(a[i], b[i]) {
			continue
		}
		if c.Kind != gateway.KindText && (r.now == nil || r.now.Details[r.now.Key[i]].RealType != "uuid") {
			order, err = compareValues(c, a[i], b[i])
			continue
		}
		x, errA := keyLiteral(r.now, r.now.Key[i], a[i])
		y, errB := keyLiteral(r.now, r.now.Key[i], b[i])
		err = cmp.Or(errA, errB)
		if c.Kind == gateway.KindText {
			question += fmt.Sprintf("NULLIF(STRCMP(%s, %s), 0), ", x, y)
		} else {
			question += fmt.Sprintf("IF(%s < %s, -1, 1), ", x, y)
		}
	}
	if question != "" {
		question = fmt.Sprintf("COALESCE(%s%d)", question, order)
	}
	return order, question, err
}
