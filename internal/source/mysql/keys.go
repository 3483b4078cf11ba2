package mysql

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/column"
	"github.com/sluice/sluice/internal/source/mysql/connect"
)

// The most that one statement of Rank compares, well within max_allowed_packet.
const (
	rankPairs = 1000
	rankBytes = 1 << 20
)

var (
	numberText = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
	timeText   = regexp.MustCompile(`^[-\d:. ]+$`)
)

// literal spells a key's value so that the server compares it as it does the column's.
func (t *described) literal(index int, value []byte) (string, error) {
	c, more := &t.Columns[index], t.details[index]
	switch c.Kind {
	case gateway.KindInt, gateway.KindUint, gateway.KindDecimal, gateway.KindYear:
		if numberText.Match(value) {
			return string(value), nil
		}
	case gateway.KindFloat32, gateway.KindFloat64:
		bits := 64
		if c.Kind == gateway.KindFloat32 {
			bits = 32
		}
		if f, err := strconv.ParseFloat(string(value), bits); err == nil {
			return strconv.FormatFloat(f, 'e', -1, 64), nil
		}
	case gateway.KindDate, gateway.KindTime, gateway.KindTimestamp, gateway.KindTimestampTZ:
		if timeText.Match(value) {
			return "'" + string(value) + "'", nil
		}
	case gateway.KindBits:
		var n uint64
		for _, b := range value {
			n = n<<8 | uint64(b)
		}
		return strconv.FormatUint(n, 10), nil
	case gateway.KindEnum, gateway.KindSet:
		n, err := labelNumber(c, value)
		return strconv.FormatUint(n, 10), err
	case gateway.KindText:
		return fmt.Sprintf("CONVERT(_utf8mb4 X'%x' USING %s) COLLATE %s", value, more.charset, connect.Identifier(more.collation)), nil
	default:
		if more.actual != "" {
			return fmt.Sprintf("CAST(X'%x' AS %s)", value, more.actual), nil
		}
		return fmt.Sprintf("X'%x'", value), nil
	}
	return "", fmt.Errorf("a key of table %s has a value that is no %s", t.TableName, c.Type)
}

// labelNumber returns the number that an ENUM or SET value sorts by.
func labelNumber(c *gateway.Column, value []byte) (n uint64, err error) {
	members := []string{string(value)}
	if c.Kind == gateway.KindSet {
		members = strings.FieldsFunc(string(value), func(r rune) bool { return r == ',' })
	}
	for _, member := range members {
		i := slices.Index(c.Labels, member)
		if shown := column.CatalogLabel(member); i < 0 {
			if i = slices.Index(c.Labels, shown); i >= 0 && slices.Contains(c.Labels[i+1:], shown) {
				return 0, &gateway.Problem{
					Err: fmt.Errorf("key column %s has labels that differ only in characters beyond U+FFFF, which the catalog does not show", c.Name),
					Fix: "make the labels differ in another character too, or change the column to VARCHAR",
				}
			}
		}
		switch {
		case i < 0 && member != "":
			return 0, fmt.Errorf("key column %s lacks a label: %w", c.Name, source.ErrColumnsChanged)
		case c.Kind == gateway.KindEnum:
			n = uint64(i + 1)
		default:
			n |= 1 << i
		}
	}
	return n, nil
}

// rangeConditions spells (a, b) > (x, y) as a > x OR a = x AND b > y, which unlike the former is read by an index range.
func (t *described) rangeConditions(r gateway.Range) (conditions []string, err error) {
	for _, side := range []struct {
		key         gateway.Key
		inner, last string
	}{{r.After, ">", ">"}, {r.Through, "<", "<="}} {
		if side.key == nil {
			continue
		}
		if len(side.key) != len(t.Key) {
			return nil, fmt.Errorf("the key of table %s: %w", t.TableName, source.ErrColumnsChanged)
		}
		var terms []string
		equal := ""
		for i, index := range t.Key {
			literal, err := t.literal(index, side.key[i])
			if err != nil {
				return nil, err
			}
			operator := side.inner
			if i == len(t.Key)-1 {
				operator = side.last
			}
			terms = append(terms, equal+t.comparison(index, operator, literal))
			equal += t.comparison(index, "=", literal) + " AND "
		}
		conditions = append(conditions, strings.Join(terms, " OR "))
	}
	return conditions, nil
}

func (t *described) comparison(index int, operator, literal string) string {
	c := &t.Columns[index]
	name := connect.Identifier(c.Name)
	if c.Kind == gateway.KindSet {
		name = "CAST(" + name + " AS UNSIGNED)"
	} else if t.details[index].rounded {
		name += " * 1e0"
	}
	if c.Kind != gateway.KindEnum || operator == "=" {
		return name + " " + operator + " " + literal
	}
	// An ENUM's index serves only equality.
	var numbers []string
	for n, bound := 0, atoi(literal); n <= len(c.Labels); n++ {
		if operator == ">" && n > bound || operator != ">" && n < bound || operator == "<=" && n == bound {
			numbers = append(numbers, strconv.Itoa(n))
		}
	}
	if numbers == nil {
		return "FALSE"
	}
	return name + " IN (" + strings.Join(numbers, ",") + ")"
}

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
		x, errA := labelNumber(c, a)
		y, errB := labelNumber(c, b)
		return cmp.Compare(x, y), cmp.Or(errA, errB)
	}
	return bytes.Compare(a, b), nil
}

// Rank runs a binary search for all keys at once, so the server is asked once a step, and only about text and UUIDs.
func (s *Source) Rank(ctx context.Context, table *gateway.Table, bounds, keys []gateway.Key) ([]int, error) {
	misfit := func(key gateway.Key) bool { return len(key) != len(table.Key) }
	if slices.ContainsFunc(bounds, misfit) || slices.ContainsFunc(keys, misfit) {
		return nil, fmt.Errorf("the key of table %s: %w", table.TableName, source.ErrColumnsChanged)
	}
	r := ranker{table: table}
	mayNeedServer := func(i int) bool {
		c := &table.Columns[i]
		return c.Kind == gateway.KindText || table.Engine == gateway.MariaDB && c.Type == "binary(16)"
	}
	if len(bounds) == 0 || len(keys) == 0 || !slices.ContainsFunc(table.Key, mayNeedServer) {
		return r.rank(ctx, bounds, keys)
	}
	var ranks []int
	err := s.pool.With(ctx, func(conn *connect.Conn) error {
		tables, err := describe(ctx, conn, table.TableName)
		if err != nil {
			return err
		}
		r.conn, r.now = conn, tables[table.TableName]
		if r.now == nil || !slices.EqualFunc(table.Key, r.now.Key, func(a, b int) bool { return table.Columns[a].Kind == r.now.Columns[b].Kind }) {
			return fmt.Errorf("table %s: %w", table.TableName, source.ErrColumnsChanged)
		}
		ranks, err = r.rank(ctx, bounds, keys)
		return err
	})
	return ranks, err
}

type ranker struct {
	table *gateway.Table
	// now and conn are nil if Go orders every column of the key.
	now  *described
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
			narrow(k, atoi(answers[i]))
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
		if c.Kind != gateway.KindText && (r.now == nil || r.now.details[r.now.Key[i]].actual != "uuid") {
			order, err = compareValues(c, a[i], b[i])
			continue
		}
		x, errA := r.now.literal(r.now.Key[i], a[i])
		y, errB := r.now.literal(r.now.Key[i], b[i])
		if err = cmp.Or(errA, errB); c.Kind == gateway.KindText {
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
