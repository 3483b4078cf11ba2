package gateway_test

import (
	"testing"

	"github.com/sluice/sluice/gateway"
)

func TestOnlyTheirOwnSchemaSelectsLogicalMessages(t *testing.T) {
	for _, c := range []struct {
		pattern, prefix string
		onPostgres      bool
	}{
		{"pg_messages.billing", "billing", true},
		{"pg_messages.*", "billing", true},
		{`"pg_messages"."a.b"`, "a.b", true},
		{"pg_messages.*", "sluice", false},
		{"*.*", "billing", false},
		{"*.billing", "billing", false},
		{"pg_messages*.billing", "billing", false},
	} {
		pattern, err := gateway.ParsePattern(c.pattern)
		if err != nil {
			t.Fatal(err)
		}
		for kind, want := range map[string]bool{"postgres": c.onPostgres, "mysql": true} {
			source := gateway.Source{Type: kind, Tables: gateway.Patterns{pattern}}
			if got := source.Captures(gateway.TableName{Schema: gateway.MessageSchema, Name: c.prefix}); got != want {
				t.Errorf("on %s, %s selects %q: %t", kind, c.pattern, c.prefix, got)
			}
		}
	}
}
