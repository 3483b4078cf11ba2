package samejson

import "testing"

func TestEqualComparesValues(t *testing.T) {
	for _, c := range []struct {
		a, b string
		want bool
	}{
		{`{"a":[1e3],"b":0.50}`, `{"b":0.5,"a":[1000]}`, true},
		{`[9007199254740993]`, `[9007199254740992]`, false},
		{`1`, `"1/1"`, false},
		{`null`, ``, false},
	} {
		if got := Equal([]byte(c.a), []byte(c.b)); got != c.want {
			t.Errorf("Equal(%s, %s) = %t", c.a, c.b, got)
		}
	}
}
