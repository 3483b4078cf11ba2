package hcl_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl"
	"github.com/sluice/sluice/internal/expr"
)

const twoTables = `["public.orders", "public.items"]`

func custom(lines ...string) string {
	return "format = \"custom\"\n" + strings.Join(lines, "\n")
}

func outbox(lines ...string) file {
	return file{more: "sink \"sqs\" \"q\" {\nqueue_url = \"http://localhost/1/q.fifo\"\n" + custom(orders(append(lines, "body = row.id")...)) + "\n}"}
}

func TestMistakesInASinksTableBlock(t *testing.T) {
	body := orders("body = row.id")
	for _, c := range []struct {
		file file
		// marked, if set, is the text at which the mistake points.
		marked, want string
	}{
		{file{sink: orders(`where = "tenant_id = 42"`)}, `"tenant_id`, "where = row.tenant_id == 42"},
		{file{sink: orders(`where = row.tenant_id = 42`)}, "= 42", "Compare with =="},
		{file{sink: orders(`where = row.a == 1 and row.b == 2`)}, "and", "Write && for and"},
		{file{sink: orders("where = (\nrow.a == 1\nOR row.b == 2\n)")}, "OR", "Write || for or"},
		{file{sink: orders(`where = row.a == 'x'`)}, "'x'", "double quotes"},
		{file{sink: orders(`where = row.a in ["x"]`)}, "in", "contains("},
		{file{sink: orders("where = (row.a == 1 &&\n  tenant_id == 42)")}, "tenant_id", "Did you mean row.tenant_id?"},
		{file{sink: orders(`where = before.a == 1`)}, "before.a", "Only body and attributes"},
		{file{sink: orders(`group = event.table`)}, "event", "Only body and attributes"},
		{file{sink: orders(`where = lowr(row.a) == ""`)}, "lowr", `Did you mean "lower"?`},
		{file{sink: orders(`where = row.a == env("A")`)}, "env", "locals block"},
		{file{sink: orders(`where = row.a == local.tenent`), more: "locals { tenant = 1 }"}, "local.tenent", `Did you mean "tenant"?`},
		{file{sink: orders(`where = row.a == local.x`), more: "locals { x = 1 / 0 }"}, "", "infinite"},
		{file{sink: orders(`where = 1 == 1`)}, "", "same for every row"},
		{file{sink: orders(`where = row.a + 1`)}, "", "not a boolean"},
		{file{sink: orders(`filter = row.a`)}, "", `Did you mean "where"?`},
		{file{sink: orders(`columns = [row.a]`)}, "", "name a column in double quotes"},
		{file{sink: orders(`mask = { a = "hash" }`)}, "", "needs a mask_key"},
		{file{sink: orders(`when_changed = []`)}, "", "List at least one"},
		{file{sink: orders(`where = row.card == ""`), more: orders(`exclude_columns = ["card"]`)}, "row.card", `pipeline's table block hides column "card"`},
		{file{sink: orders(`when_changed = ["card"]`), more: `table "public.*" { columns = ["id"] }`}, "", `hides column "card"`},
		{file{sink: orders(`columns = ["id", "card"]`), more: orders(`exclude_columns = ["card"]`)}, "", `hides column "card"`},
		{file{sink: orders(`rename = { a = "x", b = "x" }`)}, "", "under one name"},
		{file{sink: orders(`rename = { a = "b" }`, `columns = ["a", "b"]`)}, "", "under one name"},
		{file{sink: orders(`rename = { a = "" }`)}, "", "empty name"},
		{file{sink: orders(`rename = ["a"]`)}, "", "map columns to new names"},
		{file{tables: twoTables, sink: "tables = [\"public.items\"]\n" + orders()}, "", "does not take this table"},
		{file{tables: twoTables, sink: "tables = [\"public.items\"]\ntable \"*.orders\" {}"}, "", "does not take this table"},
		{file{sink: "tables = [\"public.orders\"]\ntable \"public.order\" {}"}, "", `Did you mean "public.orders"?`},
		{file{sink: orders() + "\n" + orders()}, "", "Duplicate table block"},
		{file{sink: `body = row.a`}, "body", "It belongs in a table block inside a sink"},
		{file{sink: `table = "public.orders"`}, "", `Did you mean "tables"?`},
		{file{more: orders(`where = row.a`)}, "where", "It belongs in a table block inside a sink"},
		{file{sink: "partition_by = \"table\"\n" + orders(`group = row.a`)}, "", "Each would choose the lane"},
		{file{sink: body}, "row.id", `Set format = "custom"`},
		{file{sink: orders(`attributes = { a = row.a }`)}, "", `Set format = "custom"`},
		{file{sink: custom()}, "", "needs a body"},
		{file{sink: custom(orders("bdoy = row.id"))}, "", `Did you mean "body"?`},
		{file{sink: custom(body), tables: twoTables}, "", "Table public.items has no body"},
		{file{sink: custom(body, `mode = "ddl_consistent"`)}, "", "cannot be ddl_consistent"},
		{file{sink: custom(body, `packing = "batch"`)}, "", "cannot be packed"},
		{file{sink: custom(body, `packing = "kpl"`)}, "", "cannot be packed"},
		{file{sink: custom(body, `compression = "gzip"`)}, "", "cannot be compressed"},
		{file{sink: custom(body, `lanes = 64`)}, "64", "has no lanes"},
		{file{sink: custom(body, `partition_by = "key"`)}, `"key"`, "has no lanes"},
		{file{sink: custom(body, `ops = ["c", "t"]`)}, "", "cannot send a truncate"},
		{file{sink: custom(orders("body = event.tabel"))}, "event.tabel", `Did you mean "table"?`},
		{file{sink: custom(orders("body = row.id", "attributes = { a = 1 }"))}, "", "Only an SQS message"},
		{outbox(`rename = { a = "b" }`), "", "no use for rename"},
		{outbox(`exclude_columns = ["id"]`), "", `This block hides column "id"`},
		{outbox(`attributes = { for n in range(9) : "a${n}" => row.a }`), "", "Too many attributes"},
		{outbox(`attributes = { "Sluice.id" = row.a }`), "", "reserved name"},
		{outbox(`attributes = { "a..b" = row.a }`), "", "SQS refuses"},
		{file{whole: shapedJSON(`"where": "row.a == 1"`)}, `"row.a`, `put it in "${...}"`},
		{file{whole: shapedJSON(`"where": "${row.a = 1}"`)}, "", "Compare with =="},
	} {
		content := c.file.String()
		err := validate(t, content)
		if err == nil || len(err.Mistakes) != 1 || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s\ngot %v\nwant one mistake with %s", content, err, c.want)
		} else if m := err.Mistakes[0]; !strings.HasPrefix(strings.Split(content, "\n")[m.Line-1][m.Column-1:], c.marked) {
			t.Errorf("it does not point at %s:\n%v", c.marked, err)
		}
	}
}

func TestSinksTableBlocksThatAreNoMistake(t *testing.T) {
	for _, f := range []file{
		{sink: orders(`where = row.a == local.a && row.b > local.b && contains(split(",", local.a), row.c)`), more: "locals {\na = secret(\"s\")\nb = tonumber(env(\"TEST_UNSET\"))\n}"},
		{sink: orders(`where = row.card != null`, `exclude_columns = ["card"]`, `rename = { a = "b", b = "a" }`, `group = null`)},
		{sink: orders(`where = row.a`), more: orders(`columns = ["id", env("TEST_UNSET")]`)},
		{sink: `table "public.*" { where = row.card == "" }`, more: orders(`exclude_columns = ["card"]`), tables: `["public.*"]`},
		{sink: "format = env(\"TEST_UNSET\")\n" + orders("body = row")},
		{sink: custom(`tables = [env("TEST_UNSET")]`, orders("body = row")), tables: twoTables},
		{sink: custom(`tables = ["public.orders"]`, `table "public.*" { body = row }`, orders("group = row.a")), tables: twoTables},
		outbox(`attributes = { for n in range(8) : "a.${n}" => row.a }`),
	} {
		if _, err := hcl.Validate(t.Context(), write(t, t.TempDir(), "p.hcl", f.String())); err != nil {
			t.Errorf("%s\n%v", f, err)
		}
	}
}

func shapedJSON(members string) string {
	return `{"locals": {"tenant": "${tonumber(env(\"TEST_TENANT\", \"1\"))}", "unused": 1}, "pipeline": {"p": {
"source": {"postgres": {"url": "postgres://db/d", "tables": ["public.orders"]}},
"sink": {"sqs": {"q": {"queue_url": "http://localhost/1/q.fifo", "format": "custom", "table": {"public.orders": {
"body": {"text": "\"${row.note}\" \\ $${x}\n${upper(\"a\\\"\")}", "n": [1.50, true, null]}, ` + members + `}}}}}}}}`
}

func TestBothSyntaxesGiveOneRule(t *testing.T) {
	t.Setenv("TEST_TENANT", "42")
	native := `
locals {
  tenant = tonumber(env("TEST_TENANT"))
  unused = 1
}
` + strings.Replace(outbox(
		"where = (row.tenant_id == local.tenant # ours\n) && (row[\"note\"] != \"\")", `when_changed = ["note"]`, `mask = { email = "redact" }`, "group = <<-END\n  g${row.tenant_id}\n  END",
	).String(), "body = row.id", `body = { text = "\"${row.note}\" \\ $${x}\n${upper("a\"")}", n = [1.5, true, null] }`, 1)
	inJSON := shapedJSON(`"where": "${row.tenant_id == local.tenant && row.note != \"\"}", "when_changed": ["note"], "mask": {"email": "redact"}, "group": "g${row.tenant_id}\n"`)

	table := &gateway.Table{Columns: []gateway.Column{{Name: "tenant_id", Kind: gateway.KindInt}, {Name: "note"}}}
	in := &expr.Input{Row: gateway.Row{{Data: []byte("42")}, {Data: []byte("hi")}}}
	run := func(e *gateway.Expression) string {
		find := func(name string) int { return slices.Index([]string{"tenant_id", "note"}, name) }
		return string(must(must(must(expr.Parse(e, expr.Body)).Compile(table, find)).AppendBody(nil, in)))
	}
	for _, content := range []string{native, inJSON} {
		sinks := load(t, t.TempDir(), content).Sinks
		rule := sinks[len(sinks)-1].Rules[0]
		got := []any{rule.Table.String(), rule.WhenChanged, rule.Mask, rule.Where.Columns, len(rule.Where.Locals), rule.Attributes == nil, run(rule.Where), run(rule.Group), run(rule.Body)}
		want := []any{
			"public.orders", []string{"note"}, map[string]gateway.Mask{"email": gateway.MaskRedact}, []string{"tenant_id", "note"}, 1, true,
			"true", "g42\n", `{"n":[1.5,true,null],"text":"\"hi\" \\ ${x}\nA\""}`,
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s\n%s", content, diff)
		}
	}
}

func TestARowExpressionShowsNoSecret(t *testing.T) {
	t.Setenv("TEST_SECRET", "hunter2")
	for _, where := range []string{`row.a == tonumber(local.s)`, `row.a == { for v in [1, 2] : local.s => v }`, `local.s`, `row.a == regex("(${local.s}", "")`} {
		err := validate(t, file{sink: orders("where = " + where), more: `locals { s = env("TEST_SECRET") }`}.String())
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", where, err)
		}
	}
}
