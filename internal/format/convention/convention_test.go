package convention

import (
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway"
)

// A change here would move keys to other lanes of streams that hold data.
func TestLanesArePinned(t *testing.T) {
	table := &gateway.Table{TableName: gateway.TableName{Schema: "public", Name: "orders"}, Key: []int{1, 0}}
	row := gateway.Row{{Data: []byte("eu")}, {Data: []byte("7")}, {Data: []byte("not in the key")}}
	var hasher Hasher
	key, whole := hasher.Hash(table, row), hasher.Hash(table, nil)
	if key != xxhash.Sum64String("public\x00orders\x00\x017\x02eu") || whole != xxhash.Sum64String("public\x00orders\x00") {
		t.Error("the hashed bytes are not the documented ones")
	}
	if got, want := [3]uint64{key, uint64(Lane(key, 64)), uint64(Lane(whole, 7))}, [3]uint64{0x429795e40f547369, 41, 5}; got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestHashKeysAreEvenlySpaced(t *testing.T) {
	for lane, want := range []string{"2", "6", "a", "e"} {
		if got := HashKey(lane, 4).Text(16); got != want+"0000000000000000000000000000000" {
			t.Errorf("lane %d has hash key %s", lane, got)
		}
	}
}

func TestParsePointer(t *testing.T) {
	want := Pointer{Lane: 3, ID: "x", URL: `s3://bucket/a "b"/é`, Size: 9}
	if got, is, err := ParsePointer(want.Append(nil)); got != want || !is || err != nil {
		t.Errorf("got %+v, %v, %v", got, is, err)
	}
	if _, is, _ := ParsePointer([]byte(`{"sluice":{"kind":"resolved","lane":3}}`)); is {
		t.Error("a resolved line was taken for a pointer")
	}
	for _, rest := range []string{`"url":"https://bucket/key"}}`, `"url":"s3://bucket"}}`, `"url":`} {
		if _, is, err := ParsePointer([]byte(pointerPrefix + rest)); !is || err == nil {
			t.Errorf("%s: got %v, %v", rest, is, err)
		}
	}
}

func FuzzParsePointer(f *testing.F) {
	f.Add(Pointer{URL: "s3://b/k"}.Append(nil))
	f.Add([]byte(pointerPrefix))
	f.Fuzz(func(t *testing.T, message []byte) {
		if first, is, err := ParsePointer(message); is && err == nil {
			if second, _, err := ParsePointer(first.Append(nil)); second != first || err != nil {
				t.Errorf("%+v came back as %+v, %v", first, second, err)
			}
		}
	})
}
