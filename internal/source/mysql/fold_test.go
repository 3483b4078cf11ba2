package mysql

import (
	"errors"
	"testing"

	"github.com/sluice/sluice/test/testbed"
)

// A function matches its hooks and its rules after these calls, and before any other.
func TestAnAttemptLearnsAtOnceThatNamesFold(t *testing.T) {
	t.Parallel()
	db := testbed.StartServer(t, testbed.MariaDB, testbed.Set("lower-case-table-names", "1")).NewDatabase(t)
	hooked, waiting := newRig(t, db), newRig(t, db)
	passed := must(newRig(t, db).begin().Passed(t.Context()))(t)
	if err := errors.Join(must(hooked.HookConn(t.Context()))(t).Close(), waiting.AwaitVisible(t.Context(), passed)); err != nil {
		t.Fatal(err)
	}
	if !hooked.FoldsNames() || !waiting.FoldsNames() {
		t.Errorf("it folds after HookConn: %v, and after AwaitVisible: %v", hooked.FoldsNames(), waiting.FoldsNames())
	}
}
