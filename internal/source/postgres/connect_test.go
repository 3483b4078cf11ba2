package postgres

import (
	"encoding/pem"
	"net/http/httptest"
	"os"
	"strings"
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

func TestURLParameters(t *testing.T) {
	t.Parallel()
	f := shared(t, createT)
	ask := func(query, setting string) (value string, err error) {
		f.Config.URL = f.DB.URL + "?" + query
		f.Reopen()
		conn, err := f.Source.HookConn(f.Ctx)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		err = conn.QueryRowContext(f.Ctx, "select current_setting($1)", setting).Scan(&value)
		return value, err
	}
	for query, want := range map[string][2]string{
		"application_name=me@home":                            {"application_name", "me@home"},
		"fallback_application_name=a+b":                       {"application_name", "a+b"},
		"search_path=one,two":                                 {"search_path", "one,two"},
		"options=-c%20work_mem%3D5MB":                         {"work_mem", "5MB"},
		"options=-c work_mem=6MB":                             {"work_mem", "6MB"},
		"app.owner=me@home&TimeZone=Asia/Tokyo":               {"app.owner", "me@home"},
		"keepalives=1&keepalives_idle=30&keepalives_count=3":  {"application_name", "sluice"},
		"gssencmode=disable&sslcompression=0&gssdelegation=0": {"application_name", "sluice"},
		"ssl_min_protocol_version=TLSv1.2&sslcrl=":            {"application_name", "sluice"},
	} {
		if got, err := ask(query, want[0]); err != nil || got != want[1] {
			t.Errorf("%s: %s is %q, %v", query, want[0], got, err)
		}
	}
	for query, want := range map[string]string{
		"serch_path=a": "serch_path", "work_mem=much": "work_mem", "shared_buffers=1GB": "shared_buffers", "password=a&hunter2=b": "left out",
	} {
		_, err := ask(query, "role")
		if f.problem(err, "parameter of the url"); !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v", query, err)
		}
	}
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
	for _, version := range []string{"TLSv1.2", "TLSv1.3"} {
		f.Config.URL = f.DB.URL + "?ssl_min_protocol_version=" + version + "&ssl_max_protocol_version=" + version
		f.Reopen()
		conn, err := f.Source.HookConn(f.Ctx)
		f.Must(err)
		var got string
		f.Must(conn.QueryRowContext(f.Ctx, "select version from pg_stat_ssl where pid = pg_backend_pid()").Scan(&got))
		f.Must(conn.Close())
		if got != version {
			t.Errorf("asked for %s, and got %s", version, got)
		}
	}
	tail := f.Start()
	f.Exec("insert into t select i, md5(i::text) from generate_series(1, 20000) i")
	if got := len(tail.Drain()); got != 20000 {
		t.Fatalf("%d of 20000 rows arrived", got)
	}
}
