package snapshot

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/sqltext"
)

// Ask runs a user's query. No error quotes its result, which may hold a hidden value.
func (r *Reader) Ask(ctx context.Context, query string) (answer bool, err error) {
	unfit := func(cause error) error {
		return &gateway.Problem{Err: cause, Fix: "give one SELECT that only reads, and quickly yields one row with one boolean: 0 or 1"}
	}
	query = strings.TrimRight(query, "; \t\r\n")
	if err := sqltext.CheckQuery(query); err != nil {
		return false, unfit(fmt.Errorf("the query cannot be used: %w", err))
	}
	notBoolean, rows := unfit(errors.New("the query's result is not one boolean")), 0
	err = r.pool.Briefly(ctx, connect.BriefTime, func(conn *connect.Conn) error {
		return conn.Scan(ctx, query, func(values [][]byte) error {
			if rows++; rows > 1 || len(values) != 1 || string(values[0]) != "0" && string(values[0]) != "1" {
				return notBoolean
			}
			answer = string(values[0]) == "1"
			return nil
		})
	})
	switch {
	case connect.TimedOut(err):
		return false, unfit(fmt.Errorf("the query took over %v", connect.BriefTime))
	case err == nil && rows == 0:
		return false, notBoolean
	case connect.Code(err) != 0:
		return false, source.WithoutValues(err)
	}
	return answer && err == nil, err
}
