package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/lambda"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// story is a pipeline whose first sink a test follows event by event.
type story struct {
	*rig.Pipeline
	t        *testing.T
	streamer *testbed.Process
	// streamers lists every one that was started.
	streamers []*testbed.Process
	// told counts the events that expect has returned.
	told int
}

// newStory runs the statements and writes the file. By default it has every table and a file sink.
func newStory(t *testing.T, db *testbed.Database, config rig.Config, statements ...string) *story {
	t.Helper()
	if config.Tables == nil {
		config.Tables = []string{"*"}
	}
	if config.Sinks == nil {
		config.Sinks = []rig.Sink{{Type: "file"}}
	}
	s := &story{Pipeline: rig.New(t, db, config), t: t}
	s.exec(statements...)
	return s
}

func (s *story) exec(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		s.DB.Exec(s.t, statement)
	}
}

func (s *story) start() {
	s.t.Helper()
	s.streamer = s.Start("run", "--listen", "127.0.0.1:0", "--log-level", "debug")
	s.streamers = append(s.streamers, s.streamer)
	s.streamer.WaitForOutput(s.t, "msg=streaming")
}

// CatchUp is the pipeline's, and keeps the log.
func (s *story) CatchUp() *testbed.Process {
	s.t.Helper()
	process := s.Run(0, "run", "--until", "caught-up", "--log-level", "debug")
	s.streamers = append(s.streamers, process)
	return process
}

func (s *story) stop() {
	s.t.Helper()
	if s.streamer.Signal(syscall.SIGTERM); s.streamer.Wait(s.t) != 0 {
		s.t.Fatal("SIGTERM did not end the streamer with status 0")
	}
}

// get asks the running streamer for a path.
func (s *story) get(path string) (status int, body string) {
	address := regexp.MustCompile(`/healthz" address=(\S+)`).FindStringSubmatch(s.streamer.Stderr())[1]
	return fetch(s.t, "http://"+address+path)
}

// awaitHealth waits until /healthz answers with this status and a body that holds text.
func (s *story) awaitHealth(status int, text string) {
	s.t.Helper()
	await(s.t, s.streamer, fmt.Sprintf("/healthz to answer %d %q", status, text), func() bool {
		got, body := s.get("/healthz")
		return got == status && strings.Contains(body, text)
	})
}

// changes returns the first sink's rows, truncates and ddl lines, without further copies.
func (s *story) changes() []rig.Event {
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(s.Events(s.Sinks[0].Type), func(e rig.Event) bool {
		copied := seen[e.Sluice.ID]
		seen[e.Sluice.ID] = true
		return copied
	})
}

// expect wants exactly these changes next, each as `OP TABLE ROW` with a delete's old row and no double quotes. It
// waits for them if a streamer runs.
func (s *story) expect(want ...string) []rig.Event {
	s.t.Helper()
	if s.streamer != nil && !s.streamer.Exited() {
		await(s.t, s.streamer, fmt.Sprintf("%.300q", want), func() bool { return len(s.changes()) >= s.told+len(want) })
	}
	events := s.changes()[s.told:]
	s.told += len(events)
	var got []string
	for _, e := range events {
		text := e.Op + e.Sluice.Kind + " " + e.Source.Table
		switch e.Op {
		case "r", "c", "u":
			text += " " + string(e.After)
		case "d":
			text += " " + string(e.Before)
		}
		got = append(got, strings.ReplaceAll(text, `"`, ""))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the sink has\n%.300q, want\n%.300q", got, want)
	}
	return events
}

// said fails the test unless a process has printed all the texts.
func (s *story) said(process *testbed.Process, texts ...string) {
	s.t.Helper()
	output := process.Stdout() + process.Stderr()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			s.t.Fatalf("%q is missing from:\n%.4000s", text, output)
		}
	}
}

// session returns a function that runs statements on one connection, which closes when the test ends.
func (s *story) session() func(statements string) {
	s.t.Helper()
	conn, err := s.DB.DB.Conn(s.t.Context())
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	return func(statements string) {
		s.t.Helper()
		if _, err := conn.ExecContext(s.t.Context(), statements); err != nil {
			s.t.Fatalf("%s: %v", statements, err)
		}
	}
}

// invoke sends the function a payload, and returns its answer.
func (s *story) invoke(payload string) string {
	s.t.Helper()
	client := lambda.NewFromConfig(testbed.AWSConfig(s.Lambda.URL))
	output, err := client.Invoke(s.t.Context(), &lambda.InvokeInput{FunctionName: new("snapshot"), Payload: []byte(payload)})
	if err != nil {
		s.t.Fatal(err)
	}
	return string(output.Payload)
}
