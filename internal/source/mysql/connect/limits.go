package connect

import (
	"context"
	"fmt"
	"time"
)

// BriefTime is the longest that a statement may take if nothing watches for sessions that wait for it.
const BriefTime = 900 * time.Millisecond

// Briefly is With inside a read-only transaction, whose locks hold up DDL and the sessions behind that. The server ends
// it after a second of silence, and each SELECT after statementTime, unless that is 0.
func (p *Pool) Briefly(ctx context.Context, statementTime time.Duration, use func(*Conn) error) error {
	return p.With(ctx, func(c *Conn) error {
		return c.readOnly(ctx, statementTime, 1, func() error { return use(c) })
	})
}

func (c *Conn) readOnly(ctx context.Context, statementTime time.Duration, silentSeconds int, use func() error) error {
	return c.limited(ctx, statementTime, silentSeconds, func() error {
		if err := c.Exec(ctx, "START TRANSACTION READ ONLY"); err != nil {
			return err
		}
		defer c.Restore(ctx, "ROLLBACK")
		return use()
	})
}

// limited has the server bound each SELECT, and how long it bears with a client that neither sends nor receives.
func (c *Conn) limited(ctx context.Context, statementTime time.Duration, silentSeconds int, use func() error) error {
	err := c.Exec(ctx, fmt.Sprintf("SET wait_timeout = %[1]d, net_write_timeout = %[1]d, net_read_timeout = %[1]d, %s",
		silentSeconds, c.statementLimit(statementTime)))
	if err != nil {
		return err
	}
	defer c.Restore(ctx, fmt.Sprintf("SET wait_timeout = DEFAULT, net_write_timeout = %d, net_read_timeout = DEFAULT, %s",
		stallSeconds, c.statementLimit(0)))
	return use()
}

func (c *Conn) statementLimit(limit time.Duration) string {
	if c.Server.MariaDB {
		return fmt.Sprint("max_statement_time = ", limit.Seconds())
	}
	return fmt.Sprint("max_execution_time = ", limit.Milliseconds())
}

// Restore runs a statement without which the connection must not be used again.
func (c *Conn) Restore(ctx context.Context, statement string) {
	c.broken = c.broken || c.Exec(ctx, statement) != nil
}
