package postgres

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
)

func TestKeysAreFoundInEveryPartition(t *testing.T) {
	t.Parallel()
	f := shared(t, `create table p (id int, zone int, primary key (id, zone)) partition by list (zone);
		create table p_0 partition of p for values in (0); create table p_1 partition of p default partition by hash (id);
		create table p_2 partition of p_1 for values with (modulus 2, remainder 0);
		create table p_3 partition of p_1 for values with (modulus 2, remainder 1);
		insert into p select i, i % 3 from generate_series(1, 300) i`)
	f.Begin()
	for _, owner := range []string{"$owner", "postgres"} { // then the role can read only the parent
		f.admin(fmt.Sprintf("alter table p_0 owner to %s; alter table p_2 owner to %[1]s", owner))
		f.FindsByKey(f.split("p").Table)
	}
}

func TestAKeyThatMayBeJunkIsNotQuoted(t *testing.T) {
	t.Parallel()
	f := shared(t, "create table t (id regclass primary key)")
	f.Begin()
	split := f.split("t")
	split.Keys = []gateway.Key{{[]byte("private")}}
	err := f.Source.Read(f.Ctx, split, func(gateway.Row) error { return nil })
	if err == nil || strings.Contains(err.Error(), "private") || !strings.Contains(err.Error(), "keys of table public.t") {
		t.Errorf("got %v", err)
	}
}
