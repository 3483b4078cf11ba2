package replica

import (
	"fmt"
	"strings"
	"testing"
)

// The test bed's servers all have one system identifier.
func TestStandbyOfAnotherCluster(t *testing.T) {
	standby := standing{systemID: "1", standby: true}
	if err := standby.follows(&standing{systemID: "2"}); !strings.Contains(fmt.Sprint(err), "system identifier") {
		t.Errorf("got %v", err)
	}
}
