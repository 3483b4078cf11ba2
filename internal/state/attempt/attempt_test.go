package attempt_test

import (
	"errors"
	"testing"

	"github.com/sluice/sluice/internal/state/attempt"
)

const valid = `{"protocol":1,"hash":"h","id":"a","split":{"table":{"schema":"s","name":"t","columns":[{"name":"id"}],"key":[0]}}}`

func TestMismatchIsRefusedBeforeTheRestIsRead(t *testing.T) {
	for _, payload := range []string{`{"protocol":99,"hash":"h","split":7}`, `{"protocol":1,"hash":"other"}`} {
		if _, err := attempt.ParseOrder([]byte(payload), "h"); !errors.Is(err, attempt.ErrMismatch) {
			t.Errorf("%s gave %v", payload, err)
		} else if outcome := attempt.OutcomeOf(err); outcome.Result != attempt.Postponed {
			t.Errorf("a mismatch counts as %s", outcome.Result)
		}
	}
	if order, err := attempt.ParseOrder([]byte(valid), "h"); err != nil || order.Split.Table.Name != "t" {
		t.Error(order, err)
	}
}

func FuzzParseOrder(f *testing.F) {
	f.Add([]byte(valid))
	f.Add([]byte(`{"protocol":1,"hash":"h"}`))
	f.Add([]byte(`{"protocol":1,"hash":"h","split":{"table":{"key":[3]}}}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		order, err := attempt.ParseOrder(payload, "h")
		if err != nil || order.Probe {
			return
		}
		for _, column := range order.Split.Table.Key {
			if column < 0 || column >= len(order.Split.Table.Columns) {
				t.Errorf("accepted key column %d", column)
			}
		}
	})
}
