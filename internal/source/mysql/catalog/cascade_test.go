package catalog

import (
	"testing"

	"github.com/sluice/sluice/internal/source/mysql/connect"
)

func TestLogsCascades(t *testing.T) {
	for _, c := range []struct {
		version, native string
		mariaDB, want   bool
	}{
		{"8.4.6", "", false, false}, {"9.5.0", "", false, false}, {"9.6.0", "OFF", false, true}, {"9.10.0-log", "OFF", false, true},
		{"26.7.0", "", false, true}, {"9.6.0", "ON", false, false}, {"10.11.9-MariaDB", "", true, false},
	} {
		s := Settings{connect.Server{Version: c.version, MariaDB: c.mariaDB}, map[string]string{"innodb_native_foreign_keys": c.native}}
		if s.LogsCascades() != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}
