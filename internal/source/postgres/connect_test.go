package postgres

import (
	"encoding/pem"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/sluice/sluice/test/testbed"
)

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
