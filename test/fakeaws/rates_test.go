package fakeaws_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/test/fakeaws"
)

// untilThrottled writes until a write is refused, and checks that a second's worth was taken by then.
func untilThrottled(t *testing.T, rate, each int, refused func(i int) bool) {
	t.Helper()
	taken := 0
	for taken <= rate && !refused(taken/each) {
		taken += each
	}
	equal(t, "what was taken", taken, rate)
}

func TestShardRates(t *testing.T) {
	for _, c := range []struct{ rate, each, count, size int }{{fakeaws.ShardRecords, 500, 500, 4}, {fakeaws.ShardBytes, 500_000, 5, 100_000}} {
		cloud, stream, client := startKinesis(t, 2)
		cloud.EnforceRates(true)
		cloud.StopClock()
		refused := func(hashKey string) bool {
			return *ok(client.PutRecords(t.Context(), records(c.count, c.size, hashKey))).FailedRecordCount > 0
		}
		untilThrottled(t, c.rate, c.each, func(int) bool { return refused("0") })
		equal(t, "the other shard refused", refused("340282366920938463463374607431768211455"), false)
		cloud.Advance(time.Second)
		equal(t, "refused a second later", refused("0"), false)
		traffic := stream.Traffic()
		equal(t, "stored", traffic.Stored, int64(len(stream.Records())*c.size))
		equal(t, "offered", traffic.Offered, traffic.Stored+int64(traffic.Throttled*c.size))
	}
}

func TestFIFORates(t *testing.T) {
	for _, limit := range []string{"perQueue", "perMessageGroupId"} {
		q := startQueue(t, "q.fifo", map[string]string{"FifoQueue": "true", "FifoThroughputLimit": limit})
		q.cloud.EnforceRates(true)
		q.cloud.StopClock()
		untilThrottled(t, fakeaws.FIFOCalls, 1, func(i int) bool {
			return q.send(message{"x", "a", fmt.Sprint(i)}, message{"y", "a", fmt.Sprint(-i - 1)}) == "ThrottlingException"
		})
		if limit == "perMessageGroupId" {
			equal(t, "another group", q.send(message{"x", "b", "b"}), "")
		}
		stored := int64(len(q.Messages()))
		equal(t, "traffic", q.Traffic(), fakeaws.Traffic{Offered: stored + 2, Stored: stored, Throttled: 2})
	}
}
