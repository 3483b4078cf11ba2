package tenure

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var errLost = errors.New("lost")

func TestRunsOutForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, tenure := time.Now(), New(errLost)
		tenure.Extend(start.Add(time.Second))
		tenure.Extend(start.Add(3 * time.Second))
		tenure.Extend(start.Add(2 * time.Second))
		tenure.Blame(errors.New("no route"))
		ctx, cancel := tenure.Bind(t.Context())
		defer cancel()
		<-ctx.Done()
		if lasted := time.Since(start); lasted != 3*time.Second {
			t.Fatalf("it lasted %v", lasted)
		}
		tenure.Extend(start.Add(time.Hour))
		if err := tenure.End("later"); !errors.Is(err, errLost) || !strings.Contains(err.Error(), "no route") {
			t.Fatal(err)
		}
	})
}

// After a freeze, the holder may ask or extend before the timer has had its turn.
func TestNeedsNoTimer(t *testing.T) {
	for _, extend := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			tenure := New(errLost)
			tenure.Extend(time.Now().Add(time.Second))
			tenure.timer.Stop()
			time.Sleep(time.Second)
			if extend {
				tenure.Extend(time.Now().Add(time.Hour))
			}
			if tenure.Err() == nil {
				t.Fatalf("it holds past its deadline (extended: %v)", extend)
			}
		})
	}
}

func TestEitherClockEndsIt(t *testing.T) {
	if !expired(time.Second, -time.Hour) || !expired(0, time.Hour) || expired(1, 1) {
		t.Fatal("a tenure must hold exactly while both clocks have time left")
	}
}
