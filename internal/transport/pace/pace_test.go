package pace_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/transport/pace"
)

func TestRefusalsOfAFormerPaceAreNotTakenForAnotherCause(t *testing.T) {
	const calls = 300
	shard := pace.NewShards(pace.Load{Bytes: pace.Unlimited, Count: calls}, func(uint64) string { return "" }).Of(0)
	sent := time.Unix(0, 0)
	refusal := pace.Answer{Sent: sent, Throttled: pace.Load{Count: 1}}
	shard.Learn(sent, pace.Writer{}, refusal)
	now := sent.Add(time.Second)
	for range calls {
		shard.Learn(now, pace.Writer{}, refusal)
	}
	shard.Charge(now, pace.Writer{}, pace.Load{Count: calls})
	if _, retry, _ := shard.Allow(now, pace.Writer{}, pace.Load{}); retry.Sub(now) < 10*time.Second {
		t.Errorf("a second's calls take %s after all were refused", retry.Sub(now))
	}
}
