package consumer_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/destination"
	streams "github.com/sluice/sluice/internal/destination/kinesis"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

// These tests are of events that must not be taken for resends.

func invoke(t *testing.T, trigger *consumer.Trigger, queue string, steps ...string) {
	t.Helper()
	var event events.SQSEvent
	for _, step := range steps {
		event.Records = append(event.Records, events.SQSMessage{EventSource: "aws:sqs", EventSourceARN: "arn:aws:sqs:us-east-1:1:" + queue, Body: line(step)})
	}
	if err := trigger.Handle(t.Context(), must(json.Marshal(event))); err != nil {
		t.Fatal(err)
	}
}

// A held message keeps its shard's cursor back, while those of the empty shards after it reach their end.
func TestKinesisResumesAncestorsFirst(t *testing.T) {
	t.Parallel()
	cloud := fakeaws.Start(t)
	config, stream := testbed.AWSConfig(cloud.URL), cloud.CreateStream("changes", 1)
	client := kinesis.NewFromConfig(config)
	put(t, client, "0 ddl 3.1", "0 u 4.1 key=a")
	stream.Split(0)
	stream.Merge(0)
	r := recorder{Options: consumer.Options{Mode: gateway.DDLConsistent, AWS: &config}}
	r.want(t, consumer.Kinesis("changes"), "")
	put(t, client, "0 u 5.1 key=b", "1 ddl 3.1")

	var stored struct{ Cursors map[string]string }
	if err := json.Unmarshal(r.Checkpoint, &stored); err != nil {
		t.Fatal(err)
	}
	resumed := must(streams.Type.Reading.OpenReader(t.Context(), destination.ReadOptions{
		Location: "changes", Cursors: stored.Cursors, Log: slog.New(slog.DiscardHandler),
		AWS: func(context.Context) (aws.Config, error) { return config, nil },
	}))
	defer resumed.Close()
	for _, message := range must(resumed.Read(t.Context(), false)) {
		if message.Partition == stream.OpenShards()[0] {
			t.Errorf("%s was read beside its grandparent", message.Name)
		}
	}
	r.want(t, consumer.Kinesis("changes"), "ddl3.1 u4.1 u5.1")
}

func TestInstancesOfAFunctionEndOnTheNewestRow(t *testing.T) {
	for _, store := range []consumer.Store{nil, mapStore{}} {
		r := recorder{Options: consumer.Options{Store: store}}
		first, second := must(consumer.NewTrigger(t.Context(), r.Options, r.handle)), must(consumer.NewTrigger(t.Context(), r.Options, r.handle))
		invoke(t, first, "q.fifo", "0 u 6.1 key=a")
		invoke(t, second, "q.fifo", "0 r 4+1 key=a")
		invoke(t, first, "q.fifo", "0 u 6.1 key=a")
		if r.got[len(r.got)-1] != "u6.1" || store != nil && len(r.got) != 1 {
			t.Errorf("with store %v: got %q", store, r.got)
		}
	}
}

func TestKeylessChangesSurviveAStandardQueue(t *testing.T) {
	t.Parallel()
	steps, want := []string{"0 c 5.1", "0 c 4.1", "0 c 5.1"}, "c5.1 c4.1"
	cloud := fakeaws.Start(t)
	config, queue := testbed.AWSConfig(cloud.URL), cloud.CreateQueue("changes", nil)
	r := recorder{Options: consumer.Options{AWS: &config, Store: mapStore{}}}
	for i, step := range steps {
		must(sqs.NewFromConfig(config).SendMessageBatch(t.Context(), &sqs.SendMessageBatchInput{QueueUrl: &queue.URL, Entries: []types.SendMessageBatchRequestEntry{{
			Id: aws.String(fmt.Sprint(i)), MessageBody: aws.String(line(step)),
		}}}))
		if err := r.read(t, consumer.SQS(queue.URL)); err != nil {
			t.Fatal(err)
		}
	}
	var triggered recorder
	invoke(t, must(consumer.NewTrigger(t.Context(), consumer.Options{}, triggered.handle)), "changes", steps...)
	if strings.Join(r.got, " ") != want || strings.Join(triggered.got, " ") != want {
		t.Errorf("Read gave %q and a trigger %q, want %q", r.got, triggered.got, want)
	}
}

// A reader that began after a TRUNCATE gets its resend after newer rows, whose own resends it drops.
func TestTruncateOfASingleLaneClearsOnlyLowerRows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "changes")
	appendTo(t, path, line("0 c 6.1 key=a")+line("0 t 5.1 lanes=1")+line("0 c 6.1 key=a"))
	var got []consumer.Event
	err := consumer.Read(t.Context(), consumer.File(path), consumer.Options{StopAtEnd: true}, func(_ context.Context, batch consumer.Batch) error {
		got = append(got, batch.Events...)
		return nil
	})
	if err != nil || len(got) != 2 || !got[1].OneLane {
		t.Errorf("got %+v and %v", got, err)
	}
}
