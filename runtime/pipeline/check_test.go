package pipeline_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/runtime/pipeline"
	"github.com/sluice/sluice/test/testbed"
)

func TestAFunctionChecksNeitherItselfNorLocalSinks(t *testing.T) {
	nowhere := fmt.Sprint("127.0.0.1:", testbed.FreePort(t))
	testbed.SetAWSEnv(t, "http://"+nowhere)
	t.Setenv("AWS_LAMBDA_RUNTIME_API", nowhere) // which must make no difference
	r := newRig(t, testbed.Postgres)
	r.config.State = gateway.State{Type: "redis", URL: testbed.StartRedis(t).URL}
	r.config.Snapshot.Function = "snapshots"
	handler := context.WithValue(r.context(), "x-amzn-trace-id", "") //nolint:staticcheck // aws-lambda-go's key is a string

	for name, c := range map[string]struct {
		findings []gateway.Finding
		want     bool
	}{
		"a streamer":          {r.open().Check(r.context()), true},
		"InFunction":          {r.open(pipeline.InFunction()).Check(r.context()), false},
		"a handler's context": {r.open().Check(handler), false},
	} {
		var function, sink bool
		for _, finding := range c.findings {
			function = function || finding.Subject == "function"
			sink = sink || strings.HasPrefix(finding.Subject, "sink")
		}
		if function != c.want || sink != c.want {
			t.Errorf("%s: want the function and the file checked: %t, got %+v", name, c.want, c.findings)
		}
	}
}
