package mysql

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/check"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/position"
	"github.com/sluice/sluice/internal/source/mysql/selection"
)

// Adoptable tests a GTID set against the server's.
func (s *Source) Adoptable(ctx context.Context, t source.Takeover) (adoption source.Adoption, err error) {
	if t.Checkpoint != nil {
		return adoption, source.AlreadyStreaming()
	}
	err = s.pool.With(ctx, func(conn *connect.Conn) error {
		findings, err := check.FirstStart(ctx, conn, &s.config)
		if err == nil {
			err = source.Refusal(findings)
		}
		if err != nil {
			return err
		}
		start, err := position.After(ctx, conn, t.GTIDs)
		if err != nil {
			return err
		}
		adoption = source.Adoption{At: start.Boundary(0, conn.Server.ID), From: "the binlog after " + start.Done, Tables: map[gateway.TableName]string{}}
		found, err := selection.Load(ctx, conn, &s.config)
		for _, table := range found.Tables {
			adoption.Tables[table.TableName] = identity
		}
		return err
	})
	return adoption, err
}

// trialTime is long enough to meet rows that were logged under the other tool's settings, since those come first.
const trialTime = 5 * time.Second

// Adopt has nothing to mark. It reads some of the log, to refuse a position that would stop the first
// streamer, and since only then does MariaDB look for a GTID in its binlog.
func (s *Source) Adopt(ctx context.Context, t source.Takeover) (source.Adoption, error) {
	adoption, err := s.Adoptable(ctx, t)
	if err != nil {
		return adoption, err
	}
	s.visibility.Reset()
	defer s.visibility.Reset()
	trial, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	_, err = s.Unread(trial, t.Owner, adoption.At)
	if unreadable, ok := errors.AsType[*gateway.Problem](err); ok && !errors.Is(err, source.ErrPositionLost) {
		return adoption, &gateway.Problem{
			Err: fmt.Errorf("the binlog after that GTID set cannot be read: %s", unreadable.Err.Error()),
			Fix: "once `sluice check` passes, let the other tool read on past this moment, stop it again, and adopt its new set",
		}
	}
	if trial.Err() != nil {
		return adoption, ctx.Err()
	}
	return adoption, position.Unusable(t.GTIDs, err)
}
