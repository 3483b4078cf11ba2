package pipeline_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/runtime/pipeline"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

// serveFunction answers Lambda's Invoke with a pipeline that knows only the declaration, as the stock function does.
func (r *rig) serveFunction() {
	var function *pipeline.Pipeline
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var payload struct{ Attempt json.RawMessage }
		var answer json.RawMessage
		err := json.NewDecoder(request.Body).Decode(&payload)
		if err == nil {
			answer, err = function.Attempt(request.Context(), payload.Attempt)
		}
		if err != nil {
			w.Header().Set("X-Amz-Function-Error", "Unhandled")
			answer, _ = json.Marshal(map[string]string{"errorMessage": err.Error()})
		}
		_, _ = w.Write(answer)
	}))
	function = r.open()
	server.Start()
	r.t.Cleanup(server.Close)
	r.t.Setenv("AWS_ENDPOINT_URL_LAMBDA", server.URL)
}

func TestOwnDestinationGetsAFunctionsRowsFromTheStreamer(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	testbed.SetAWSEnv(t, fakeaws.Start(t).URL)
	book, option := r.supply()
	// The function would find no such stream.
	r.config.Sinks[0].Type, r.config.Sinks[0].Stream = "kinesis", "replaced"
	r.config.State = gateway.State{Type: "redis", URL: testbed.StartRedis(t).URL}
	r.config.Snapshot.Function = "snapshot"
	r.serveFunction()

	r.wantFinding(r.open(option).Check(r.context()), gateway.OK, "runs this file")
	r.must(r.catchUp(option))
	if !r.mirrors("out", "t") || book.background != 0 {
		t.Errorf("%d attempts wrote here, and the destination has %+v", book.background, r.events("out"))
	}
}
