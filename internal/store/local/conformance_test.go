package local

import (
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/statetest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "not yet", "é")
	statetest.Run(t, statetest.Subject{
		Open: func(pipeline string) (state.Store, error) { return Open(pipeline, gateway.State{Dir: dir}, nil) },
		Traces: func(t *testing.T, pipeline string) []string {
			paths, err := filepath.Glob(filepath.Join(dir, "*"+pipeline+"*"))
			statetest.Must(t, err)
			return paths
		},
	})
}
