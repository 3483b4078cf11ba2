package mysql

import (
	"log/slog"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/sourcetest"
	"github.com/sluice/sluice/test/testbed"
)

func TestConformance(t *testing.T) {
	onBoth(t, func(t *testing.T, kind testbed.Kind) {
		sourcetest.Run(t, kind, func(config gateway.Source, log *slog.Logger) (source.Source, error) { return New(config, log) })
	})
}
