package postgres

import (
	"encoding/pem"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/test/testbed"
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

func TestLoginProblems(t *testing.T) {
	t.Parallel()
	f := shared(t, createT)
	f.admin("alter role $user password 'p@s/s#%'")
	url := "postgres://" + f.DB.User + ":p@s/s#%@" + f.DB.Server.Addr
	f.Config.URL = url + "/" + f.DB.Name
	f.works()
	for suffix, fix := range map[string]string{"/nowhere": "database name", "/" + f.DB.Name + "?sslmode=require": "turn ssl on"} {
		f.Config.URL = url + suffix
		f.Reopen()
		f.problem(f.Source.Vacant(f.Ctx), fix)
	}
	f.Config.Slot = "Upper-case"
	_, err := New(f.Config, nil)
	f.problem(err, "cannot name a replication slot")
}

func TestTLS(t *testing.T) {
	f := private(t, testbed.TLS())
	ca, err := os.ReadFile(f.DB.Server.CAFile)
	f.Must(err)
	for query, fix := range map[string]string{"?sslmode=disable": "pg_hba.conf", "?sslmode=verify-full": "ca_file"} {
		f.Config.URL = f.DB.URL + query
		f.Reopen()
		f.problem(f.Source.Vacant(f.Ctx), fix)
	}
	unrelated := httptest.NewTLSServer(nil)
	unrelated.Close()
	stranger := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: unrelated.Certificate().Raw})
	for _, query := range []string{"", "?sslmode=require", "?sslmode=verify-ca"} {
		f.Config.URL, f.Config.CA = f.DB.URL+query, string(stranger)
		f.Reopen()
		f.problem(f.Source.Vacant(f.Ctx), "ca_file")
		f.Config.CA = string(ca)
		f.Reopen()
		f.Must(f.Source.Vacant(f.Ctx))
	}
	tail := f.Start()
	f.Exec("insert into t select i, md5(i::text) from generate_series(1, 20000) i")
	if got := len(tail.Drain()); got != 20000 {
		t.Fatalf("%d of 20000 rows arrived", got)
	}
}
