package consumer_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

// nextMillisecond returns a time that no earlier record has.
func nextMillisecond(t *testing.T) time.Time {
	at := time.Now().Truncate(time.Millisecond).Add(2 * time.Millisecond)
	testbed.Eventually(t, "the clock to move", func() bool { return time.Now().After(at.Add(time.Millisecond)) })
	return at
}

func TestKinesisIsReadFromAStart(t *testing.T) {
	t.Parallel()
	cloud := fakeaws.Start(t)
	config, from := testbed.AWSConfig(cloud.URL), consumer.Kinesis("changes")
	stream, client := cloud.CreateStream("changes", 2), kinesis.NewFromConfig(config)
	put(t, client, "0 u 1.1 key=a", "1 u 2.1 key=b")
	since := recorder{Options: consumer.Options{AWS: &config, From: consumer.Since(nextMillisecond(t))}}
	put(t, client, "0 u 3.1 key=a")
	nextMillisecond(t)
	latest := recorder{Options: consumer.Options{AWS: &config, From: consumer.Latest()}}
	since.want(t, from, "u3.1")
	latest.want(t, from, "")

	// A reader that resumes has no cursor for a shard that was idle or is new.
	put(t, client, "1 u 4.1 key=b")
	stream.Split(1)
	put(t, client, "1 u 5.1 key=b")
	since.want(t, from, "u3.1 u4.1 u5.1")
	latest.want(t, from, "u4.1 u5.1")
}

func TestAFileIsReadFromAStart(t *testing.T) {
	path, noon := filepath.Join(t.TempDir(), "changes"), time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	at := func(minutes int, step string) string {
		return strings.Replace(line(step), `"source":{`, fmt.Sprintf(`"source":{"ts_ms":%d,`, noon.Add(time.Duration(minutes)*time.Minute).UnixMilli()), 1)
	}
	since, latest := recorder{Options: consumer.Options{From: consumer.Since(noon)}}, recorder{Options: consumer.Options{From: consumer.Latest()}}
	torn := at(-1, "0 u 2.1 key=a")
	appendTo(t, path, at(-2, "0 u 1.1 key=a")+torn[:20])
	since.want(t, consumer.File(path), "")
	latest.want(t, consumer.File(path), "")

	// Once reading has begun, a clock that steps back hides nothing.
	appendTo(t, path, torn[20:]+at(0, "0 u 3.1 key=a")+at(-1, "0 u 4.1 key=a"))
	since.want(t, consumer.File(path), "u3.1 u4.1")
	latest.want(t, consumer.File(path), "u2.1 u3.1 u4.1")

	future := recorder{Options: consumer.Options{From: consumer.Since(time.Now().Add(time.Hour))}}
	if err := future.read(t, consumer.File(path)); err == nil || !strings.Contains(err.Error(), "future") {
		t.Errorf("a start in the future gave %v", err)
	}
}
