package avro

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/avro"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/test/fakeconfluent"
)

func insert(name string, columns ...string) *gateway.Change {
	change := &gateway.Change{Op: gateway.OpCreate, Table: &gateway.Table{TableName: gateway.TableName{Schema: "s", Name: name}}}
	for _, column := range columns {
		change.Table.Columns = append(change.Table.Columns, gateway.Column{Name: column})
		change.After = append(change.After, gateway.Value{Data: []byte("x")})
	}
	return change
}

func wantProblem(t *testing.T, err error, words string) {
	t.Helper()
	if _, ok := errors.AsType[*gateway.Problem](err); !ok || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want a Problem with %q", err, words)
	}
}

func TestRefusals(t *testing.T) {
	codec := New(format.Settings{}, nil)
	try := func(change *gateway.Change) error {
		_, err := codec.AppendChange(t.Context(), nil, change, format.Route{})
		return err
	}
	wantProblem(t, try(insert("t", "a-b", "a_b")), `columns "a-b" and "a_b"`)
	if err := try(insert("t-1", "名字", "年龄", "1st")); err != nil {
		t.Error(err)
	}
	wantProblem(t, try(insert("t_1", "a")), "tables s.t-1 and s.t_1")
	wantProblem(t, try(&gateway.Change{Op: gateway.OpDDL, Table: &gateway.Table{}}), "low_latency")
}

func TestSchemasEvolveBothWays(t *testing.T) {
	var versions []*avro.Schema
	for _, change := range []*gateway.Change{insert("t", "a", "b"), insert("t", "a", "c")} {
		text, _, err := schemaOf("n", change.Table, false)
		schema, parseErr := avro.Parse(text)
		if err := errors.Join(err, parseErr); err != nil {
			t.Fatal(err)
		}
		versions = append(versions, schema)
	}
	if err := errors.Join(avro.CheckCompatibility(versions[0], versions[1]), avro.CheckCompatibility(versions[1], versions[0])); err != nil {
		t.Error(err)
	}
}

func TestReaderWithoutTheSchema(t *testing.T) {
	message, err := New(format.Settings{}, nil).AppendChange(t.Context(), nil, insert("t", "a"), format.Route{})
	if err != nil {
		t.Fatal(err)
	}
	_, err = NewDecoder(nil).Decode(t.Context(), message)
	wantProblem(t, err, "folder of schemas")
	_, err = NewDecoder(NewFolder(t.TempDir())).Decode(t.Context(), message)
	wantProblem(t, err, fmt.Sprintf("%x.avsc", message[2:10]))
}

func startConfluent(t *testing.T, given string, refusals ...int) (*fakeconfluent.Server, Registry) {
	fake := fakeconfluent.Start(t, refusals...)
	registry, err := NewConfluent(strings.Replace(fake.URL, "//", "//"+fakeconfluent.User+":"+given+"@", 1)+"/", "", "")
	if err != nil {
		t.Fatal(err)
	}
	return fake, registry
}

func TestConfluentGetsAVersionPerShape(t *testing.T) {
	fake, registry := startConfluent(t, fakeconfluent.Password, http.StatusServiceUnavailable, http.StatusTooManyRequests)
	codec, decoder := New(format.Settings{Pipeline: "my-shop"}, registry), NewDecoder(registry)
	for _, id := range []byte{1, 1, 2} {
		message, err := codec.AppendChange(t.Context(), nil, insert("t", []string{"a", "b c"}[:id]...), format.Route{})
		if err != nil || !slices.Equal(message[:5], []byte{0, 0, 0, 0, id}) {
			t.Fatalf("got %q and %v, want schema %d", message, err, id)
		}
		if events, err := decoder.Decode(t.Context(), message); err != nil || len(events[0].After) != int(id) {
			t.Errorf("got %+v and %v", events, err)
		}
	}
	if want := "/subjects/my_shop.s.t.Envelope/versions"; !slices.Equal(fake.Subjects(), []string{want, want}) {
		t.Errorf("registered under %s", fake.Subjects())
	}
	if err := registry.Check(t.Context()); err != nil {
		t.Error(err)
	}
	_, err := decoder.Decode(t.Context(), GlueHeader.With(make([]byte, 16)))
	wantProblem(t, err, "a Glue registry")
}

func TestConfluentProblems(t *testing.T) {
	_, registry := startConfluent(t, fakeconfluent.Password, http.StatusConflict)
	_, err := New(format.Settings{}, registry).AppendChange(t.Context(), nil, insert("t", "a"), format.Route{})
	wantProblem(t, err, "compatibility")

	_, registry = startConfluent(t, "secret")
	denied := registry.Check(t.Context())
	wantProblem(t, denied, "401")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, badPort := NewConfluent("http://sluice:secret@127.0.0.1:port", "", "")
	_, slashInPassword := NewConfluent("http://127.0.0.1:12/secret@127.0.0.1", "", "")
	for _, err := range []error{denied, registry.Check(ended), badPort, slashInPassword} {
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("want an error without the password, got %v", err)
		}
	}
}
