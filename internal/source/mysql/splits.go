package mysql

import (
	"context"
	"errors"

	"github.com/sluice/sluice/gateway"
)

// AwaitReadable implements source.Reader.
func (s *Source) AwaitReadable(ctx context.Context, passed []byte) error {
	return s.AwaitVisible(ctx, passed)
}

// Last implements source.Reader.
func (s *Source) Last(context.Context, gateway.Split) (gateway.Key, error) { return nil, nil }

// Ask implements source.Reader.
func (s *Source) Ask(context.Context, string) (bool, error) { return false, errors.ErrUnsupported }
