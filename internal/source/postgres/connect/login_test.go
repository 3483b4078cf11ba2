package connect

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
)

func TestPasswordsInURLs(t *testing.T) {
	for written, want := range map[string]string{
		"p@ss": "p@ss", "p#ss": "p#ss", "p/ss": "p/ss", "100%": "100%", "p?s:s": "p?s:s", "p%40ss": "p@ss", "a b+c": "a b+c", "@/#%z": "@/#%z",
	} {
		login, err := parseLogin(gateway.Source{URL: "postgres://me:" + written + "@127.0.0.1:6543/app?sslmode=disable"})
		if err != nil || login.Password != want || login.User != "me" || login.Host != "127.0.0.1" || login.Port != 6543 || login.Database != "app" {
			t.Errorf("password %q gives %+v, %v", written, login, err)
		}
	}
	for _, url := range []string{
		"mysql://me:hunter2@127.0.0.1/app", "host=127.0.0.1 password=hunter2", "postgres://me:hunter2", "postgres://me:hunter2@127.0.0.1:port/app",
		"postgres://me:hunter2@127.0.0.1/app?application_name=a@b", "postgres://me:12/hunter2@127.0.0.1/app",
		"postgres://127.0.0.1/app?password=hunter2&sslmode=maybe", "postgres://me:hunter2@127.0.0.1/app?sslmode=maybe",
	} {
		if _, err := parseLogin(gateway.Source{URL: url}); !backoff.IsProblem(err) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v", url, err)
		}
	}
}

func FuzzSplitURL(f *testing.F) {
	for _, seed := range []string{"p@ss", "%zz", "a?b=c", "1/2", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, password string) {
		user, got, rest, err := splitURL("postgres://me:" + password + "@127.0.0.1/app")
		if err == nil && (user != "me" || got != unescape(password) || rest != "127.0.0.1/app") {
			t.Fatalf("password %q gives %q, %q and %q", password, user, got, rest)
		}
	})
}
