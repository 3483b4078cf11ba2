package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// release is the commit with which every later one stays compatible.
const release = "4b87e7ddb1f983a3a38c397bf0146b63e5b9456b"

func TestMain(m *testing.M) { testbed.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// runIn runs a command to its end. Go builds as for a release, which lets it share compiled packages with the test bed.
func runIn(t *testing.T, dir, name string, args ...string) error {
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

// releasedSource returns a folder with the release's files. Its path stays the same, so Go compiles them only once.
func releasedSource(t *testing.T) string {
	t.Helper()
	cache := filepath.Join(testbed.ToolsDir(), "cache")
	dir := filepath.Join(cache, "release-"+release)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	archive := filepath.Join(t.TempDir(), "release.tar")
	if err := runIn(t, testbed.Root(t), "git", "archive", "-o", archive, release); err != nil {
		t.Fatalf("read the released commit %.7s from the history: %v\nfix: test in a full clone; in a shallow one, run: git fetch --unshallow", release, err)
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		t.Fatal(err)
	}
	partial := must(os.MkdirTemp(cache, "partial-"))
	defer func() { _ = os.RemoveAll(partial) }()
	if err := runIn(t, partial, "tar", "-xf", archive); err != nil {
		t.Fatalf("unpack the release: %v", err)
	}
	// Another test may have been quicker.
	if err := os.Rename(partial, dir); err != nil && !os.IsExist(err) {
		t.Fatal(err)
	}
	return dir
}

// buildRelease returns the path of the released program.
func buildRelease(t *testing.T) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "sluice")
	if err := runIn(t, releasedSource(t), "go", "build", "-race=false", "-buildvcs=false", "-o", program, "./cmd/sluice"); err != nil {
		t.Fatalf("build the release: %v", err)
	}
	return program
}

// starterOf returns what starts another program's commands on the pipeline.
func starterOf(t *testing.T, program string, p *rig.Pipeline) func(command string, args ...string) *testbed.Process {
	return func(command string, args ...string) *testbed.Process {
		cmd := p.Command(command, args...)
		cmd.Path = program
		return testbed.StartProcess(t, cmd)
	}
}

// facts describes a surface in lines such as "sluice_leader is a gauge".
type facts []string

func (f *facts) add(format string, args ...any) { *f = append(*f, fmt.Sprintf(format, args...)) }

// released returns the lines of a file in testdata, without comments.
func released(t *testing.T, name string) (lines facts) {
	t.Helper()
	for line := range strings.Lines(string(must(os.ReadFile(filepath.Join("testdata", name))))) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		t.Fatalf("testdata/%s lists nothing", name)
	}
	return lines
}

// mustKeep fails the test for each released fact that no longer holds. New facts pass.
func (f facts) mustKeep(t *testing.T, name string) {
	t.Helper()
	for _, fact := range released(t, name) {
		if !slices.Contains(f, fact) {
			t.Errorf("released, and no longer so: %s", fact)
		}
	}
}
