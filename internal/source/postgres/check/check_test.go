package check

import (
	"testing"

	"github.com/sluice/sluice/internal/source/postgres/catalog"
)

func TestOldMinorVersionsAreWarnedOf(t *testing.T) {
	for version, want := range map[int]int{140017: 1, 140018: 0, 170004: 1, 170005: 0, 180000: 0} {
		if got := serverWarnings(&catalog.Server{Version: version, CanYield: true}); len(got) != want {
			t.Errorf("version %d has warnings %+v", version, got)
		}
	}
}
