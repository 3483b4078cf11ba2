package compat

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

// The lines are run rather than looked up in the help, so a flag may be hidden or become an alias.
func TestCommandsAndFlags(t *testing.T) {
	t.Parallel()
	sluice, dir, cloud := testbed.Binary(t, "sluice"), t.TempDir(), fakeaws.Start(t)
	try := func(line string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), sluice, strings.Fields(line)...)
		cmd.Dir, cmd.Env = dir, testbed.Environ(cloud.URL)
		return cmd.CombinedOutput()
	}
	for _, line := range released(t, "commands.txt") {
		if out, err := try(line); err != nil {
			t.Errorf("sluice %s: %v\n%s", line, err, out)
		}
	}
	for _, line := range []string{"unheard-of --help", "run --help --unheard-of", "run --help --listen", "status --help --json=x"} {
		if _, err := try(line); err == nil {
			t.Errorf("sluice %s passes, so the released lines prove nothing", line)
		}
	}
}
