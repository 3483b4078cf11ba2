package compat

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// One pipeline lives from its check to its teardown, and shows everything that other programs read from it.
func TestRunningPipeline(t *testing.T) {
	t.Parallel()
	db := testbed.NewDatabase(t, testbed.Postgres)
	w := rig.NewWorkload(t, db, "items", rig.IntegerKey, 10)
	proxy := testbed.StartProxy(t, db.Server.Addr)
	p := rig.New(t, db, rig.Config{
		Tables: []string{w.Table}, Sinks: []rig.Sink{{Type: "kinesis"}}, SourceURL: db.URLVia(proxy.Addr),
		RedisURL: testbed.StartRedis(t).URL, Functions: 3, Snapshot: "max_attempts = 1",
	})

	var answers, status facts
	invoke := func(payload string) {
		t.Helper()
		body := strings.NewReader(strings.ReplaceAll(payload, "NAME", db.Name))
		response, answer := request(t, http.MethodPost, p.Lambda.URL+"/2015-03-31/functions/snapshot/invocations", body)
		if response.StatusCode != http.StatusOK || response.Header.Get("X-Amz-Function-Error") != "" {
			t.Errorf("the released payload %s fails: %s", payload, answer)
			return
		}
		answers.addJSON(t, payload+" answers ", answer)
	}
	readStatus := func() { status.addJSON(t, "", p.Run(0, "status", "--json").Stdout()) }

	invoke(`{"check":{}}`)
	address := fmt.Sprint("127.0.0.1:", testbed.FreePort(t))
	streamer := p.Start("run", "--listen", address, "--cloudwatch")
	// The function reads the splits, which takes the payload attempt.
	await(t, streamer, "the first snapshot", func() bool { return snapshotsAre(p, "done") })
	invoke(`{"snapshot":{"tables":["public.items"],"sink":"kinesis","where":"n > 1","wait":true}}`)

	t.Run("routes", func(t *testing.T) {
		for _, line := range released(t, "routes.txt") {
			route := strings.Fields(line)
			response, body := request(t, route[0], "http://"+address+route[1], nil)
			if response.StatusCode != http.StatusOK || !strings.Contains(body, route[2]) {
				t.Errorf("%s %s answers %s %.100q, want 200 with %q", route[0], route[1], response.Status, body, route[2])
			}
		}
	})
	t.Run("metrics", func(t *testing.T) {
		// The line comes after the log was first measured, so by then every metric is there.
		streamer.WaitForOutput(t, `"_aws"`)
		var metrics facts
		_, page := request(t, http.MethodGet, "http://"+address+"/metrics", nil)
		metrics.addPrometheus(page)
		metrics.addCloudWatch(t, regexp.MustCompile(`(?m)^.*"_aws".*$`).FindString(streamer.Stderr()))
		metrics.mustKeep(t, "metrics.txt")
	})

	t.Run("flag values", func(t *testing.T) {
		// Reading in a mode that the sink did not write may fail, but not as a fault of the command line.
		const usage = 2
		for mode, known := range map[string]bool{"low_latency": true, "ddl_consistent": true, "txn_consistent": true, "unheard_of": false} {
			if status := p.Start("tail", "--no-follow", "--mode", mode).Wait(t); (status != usage) != known {
				t.Errorf("tail --mode %s exits with %d", mode, status)
			}
		}
	})

	// Some members are there only when something is wrong.
	p.Run(1, "snapshot", "--where", "1 / (n - n) = 1", "--wait")
	readStatus()
	invoke(`{"status":{"json":true}}`)
	p.Run(0, "snapshot", "--where", "pg_sleep(60) is null")
	invoke(`{"snapshot":{"pause":true,"wait":true}}`)
	readStatus()
	invoke(`{"status":{"json":true}}`)
	invoke(`{"snapshot":{"resume":true,"wait":true}}`)
	invoke(`{"snapshot":{"cancel":true}}`)
	streamer.Signal(syscall.SIGTERM)
	streamer.Wait(t)
	proxy.Down()
	readStatus()
	proxy.Up()

	invoke(`{"reset":{"pipeline":"NAME","force":true,"yes":true}}`)
	invoke(`{"teardown":{"pipeline":"NAME"},"tf":{"action":"create","prev_input":null}}`)
	invoke(`{"teardown":{"pipeline":"NAME"},"tf":{"action":"update"}}`)
	invoke(`{"teardown":{"pipeline":"NAME","force":true,"yes":true},"tf":{"action":"delete"}}`)
	t.Run("status", func(t *testing.T) { status.mustKeep(t, "status.txt") })
	t.Run("payloads", func(t *testing.T) { answers.mustKeep(t, "payloads.txt") })
}

// await waits for a condition, and fails at once if the streamer ends first.
func await(t *testing.T, streamer *testbed.Process, what string, condition func() bool) {
	t.Helper()
	testbed.Eventually(t, what, func() bool {
		if streamer.Exited() {
			t.Fatalf("the streamer ended while waiting for %s", what)
		}
		return condition()
	})
}

// snapshotsAre reports whether there are snapshots, and all are in one state.
func snapshotsAre(p *rig.Pipeline, state string) bool {
	snapshots := p.Status().Snapshots
	for _, snapshot := range snapshots {
		if snapshot.State != state {
			return false
		}
	}
	return len(snapshots) > 0
}

func request(t *testing.T, method, url string, body io.Reader) (*http.Response, string) {
	t.Helper()
	response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), method, url, body)))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response, string(must(io.ReadAll(response.Body)))
}

// addJSON adds the path and the type of each member.
func (f *facts) addJSON(t *testing.T, prefix, text string) {
	t.Helper()
	var visit func(path string, v any)
	visit = func(path string, v any) {
		switch v := v.(type) {
		case map[string]any:
			for name, member := range v {
				visit(path+"."+name, member)
			}
		case []any:
			for _, item := range v {
				visit(path+"[]", item)
			}
		case string:
			f.add("%s%s: string", prefix, path)
		case float64:
			f.add("%s%s: number", prefix, path)
		case bool:
			f.add("%s%s: boolean", prefix, path)
		default:
			f.add("%s%s: null", prefix, path)
		}
	}
	var v any
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	visit("", v)
}

func (f *facts) addPrometheus(page string) {
	for _, declared := range regexp.MustCompile(`(?m)^# TYPE (\w+) (\w+)$`).FindAllStringSubmatch(page, -1) {
		f.add("%s is a %s", declared[1], declared[2])
	}
	label := regexp.MustCompile(`(\w+)="`)
	for _, sample := range regexp.MustCompile(`(?m)^(\w+)\{(.*)\} `).FindAllStringSubmatch(page, -1) {
		for _, name := range label.FindAllStringSubmatch(sample[2], -1) {
			f.add("%s has the label %s", sample[1], name[1])
		}
	}
}

func (f *facts) addCloudWatch(t *testing.T, line string) {
	t.Helper()
	f.addJSON(t, "CloudWatch's line has ", line)
	var embedded struct {
		AWS struct {
			CloudWatchMetrics []struct {
				Namespace  string
				Dimensions [][]string
				Metrics    []struct{ Name, Unit string }
			}
		} `json:"_aws"`
	}
	if err := json.Unmarshal([]byte(line), &embedded); err != nil {
		t.Fatalf("%v: %s", err, line)
	}
	for _, group := range embedded.AWS.CloudWatchMetrics {
		for _, metric := range group.Metrics {
			for _, dimensions := range group.Dimensions {
				f.add("CloudWatch gets %s/%s by %s in %s", group.Namespace, metric.Name, dimensions, metric.Unit)
			}
		}
	}
}
