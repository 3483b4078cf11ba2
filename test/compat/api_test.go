package compat

import (
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/test/testbed"
)

func TestExportedGo(t *testing.T) {
	t.Parallel()
	root := testbed.Root(t)
	if err := runIn(t, filepath.Join(root, "scripts", "apicheck"), "go", "run", ".", releasedSource(t), root); err != nil {
		t.Errorf("compare exported Go with the release: %v", err)
	}
}
