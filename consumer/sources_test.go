package consumer_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	kinesistypes "github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func put(t *testing.T, client *kinesis.Client, steps ...string) {
	for _, step := range steps {
		must(client.PutRecords(t.Context(), &kinesis.PutRecordsInput{StreamName: aws.String("changes"), Records: []kinesistypes.PutRecordsRequestEntry{{
			Data: []byte(line(step)), PartitionKey: aws.String(step[:1]),
			ExplicitHashKey: aws.String(convention.HashKey(int(step[0]-'0'), 2).String()),
		}}}))
	}
}

func TestKinesisReadsParentsFirst(t *testing.T) {
	t.Parallel()
	config, name := testbed.AWSConfig(testbed.StartKinesalite(t)), aws.String("changes")
	client := kinesis.NewFromConfig(config)
	active := func() {
		testbed.Eventually(t, "the stream to be active", func() bool {
			return must(client.DescribeStreamSummary(t.Context(), &kinesis.DescribeStreamSummaryInput{StreamName: name})).StreamDescriptionSummary.StreamStatus == "ACTIVE"
		})
	}
	must(client.CreateStream(t.Context(), &kinesis.CreateStreamInput{StreamName: name, ShardCount: aws.Int32(1)}))
	active()
	options := consumer.Options{Mode: gateway.DDLConsistent, AWS: &config}
	resuming := recorder{Options: options}

	// The held lane is ahead of the other on their one shard.
	put(t, client, "0 u 1.1 key=a", "0 ddl 3.1", "1 u 2.1 key=b")
	resuming.want(t, consumer.Kinesis(*name), "u1.1 u2.1")
	must(client.SplitShard(t.Context(), &kinesis.SplitShardInput{
		StreamName: name, ShardToSplit: aws.String("shardId-000000000000"), NewStartingHashKey: aws.String(convention.HashKey(0, 1).String()),
	}))
	active()
	put(t, client, "0 u 4.1 key=a")
	resuming.want(t, consumer.Kinesis(*name), "u1.1 u2.1")
	put(t, client, "1 ddl 3.1")
	must(client.MergeShards(t.Context(), &kinesis.MergeShardsInput{
		StreamName: name, ShardToMerge: aws.String("shardId-000000000001"), AdjacentShardToMerge: aws.String("shardId-000000000002"),
	}))
	active()
	put(t, client, "0 u 5.1 key=a")
	const all = "u1.1 u2.1 ddl3.1 u4.1 u5.1"
	resuming.want(t, consumer.Kinesis(*name), all)
	(&recorder{Options: options}).want(t, consumer.Kinesis(*name), all)
}

func TestKinesisOutlastsFaultsAndIterators(t *testing.T) {
	t.Parallel()
	cloud := fakeaws.Start(t)
	config := testbed.AWSConfig(cloud.URL)
	r := recorder{Options: consumer.Options{AWS: &config}}
	if err := r.read(t, consumer.Kinesis("changes")); err == nil || !strings.Contains(err.Error(), "correct the stream's name") {
		t.Errorf("a missing stream gave %v", err)
	}
	stream, client := cloud.CreateStream("changes", 2), kinesis.NewFromConfig(config)
	put(t, client, "0 u 1.1 key=a")
	cloud.SetFaults(fakeaws.Faults{Seed: 3, Actions: []string{"GetRecords", "GetShardIterator", "ListShards"}, Throttle: 0.2, LostReply: 0.1})
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	r.StopAtEnd = false
	err := consumer.Read(ctx, consumer.Kinesis(stream.ARN), r.Options, func(ctx context.Context, batch consumer.Batch) error {
		if len(r.got) == 0 && len(batch.Events) > 0 {
			put(t, client, "0 u 2.1 key=a")
			stream.Split(0)
			put(t, client, "0 u 3.1 key=a")
			cloud.Advance(time.Hour)
		}
		if _ = r.handle(ctx, batch); slices.Contains(r.got, "u3.1") {
			cancel()
		}
		return nil
	})
	if got := strings.Join(r.got, " "); !errors.Is(err, context.Canceled) || got != "u1.1 u2.1 u3.1" || len(cloud.Injected()) == 0 {
		t.Errorf("got %q and %v, through %v", got, err, cloud.Injected())
	}
}

func startQueue(t *testing.T, mode gateway.Mode) (*fakeaws.Queue, *recorder, func(step string)) {
	cloud := fakeaws.Start(t)
	config, queue, sent := testbed.AWSConfig(cloud.URL), cloud.CreateQueue("changes.fifo", nil), 0
	return queue, &recorder{Options: consumer.Options{Mode: mode, AWS: &config}}, func(step string) {
		sent++
		must(sqs.NewFromConfig(config).SendMessageBatch(t.Context(), &sqs.SendMessageBatchInput{QueueUrl: &queue.URL, Entries: []types.SendMessageBatchRequestEntry{{
			Id: aws.String("0"), MessageBody: aws.String(line(step)), MessageGroupId: aws.String(step[:1]), MessageDeduplicationId: aws.String(fmt.Sprint(sent)),
		}}}))
	}
}

func TestSQSDeletesOnlyWhatWasHandled(t *testing.T) {
	t.Parallel()
	queue, r, send := startQueue(t, gateway.DDLConsistent)
	from, refusal := consumer.SQS(queue.URL), errors.New("refused")
	send("0 u 1.1 key=a")
	send("0 ddl 2.1")
	send("0 u 3.1 key=a")
	if err := consumer.Read(t.Context(), from, r.Options, func(context.Context, consumer.Batch) error { return refusal }); !errors.Is(err, refusal) || queue.Depth() != 3 {
		t.Errorf("a failing handler gave %v, and left %d of 3 messages", err, queue.Depth())
	}
	if r.want(t, from, "u1.1"); queue.Depth() != 2 {
		t.Errorf("%d messages are left, want the 2 that are held", queue.Depth())
	}
	send("1 ddl 2.1")
	if r.want(t, from, "u1.1 ddl2.1 u3.1"); queue.Depth() != 0 {
		t.Errorf("%d messages are left", queue.Depth())
	}
}

func TestSQSTransactionOutlastsItsReader(t *testing.T) {
	t.Parallel()
	queue, r, send := startQueue(t, gateway.TxnConsistent)
	from := consumer.SQS(queue.URL)
	if err := r.read(t, from); err == nil || !strings.Contains(err.Error(), "Options.Spool") {
		t.Errorf("reading without a spool gave %v", err)
	}
	r.Spool = consumer.SpoolDir(filepath.Join(t.TempDir(), "spool"))
	var want []string
	for i := 1; i <= 25; i++ {
		send(fmt.Sprintf("0 u 5.%d key=a count=%d fragment=%d", i, i/25*25, i))
		want = append(want, fmt.Sprint("u5.", i))
	}
	send("1 resolved 5+0")
	r.want(t, from, "")
	send("0 resolved 5+0")
	r.want(t, from, strings.Join(want, " "))
	if left := len(must(r.Spool.All(t.Context()))); left > 0 || queue.Depth() > 0 {
		t.Errorf("%d messages are left in the spool, and %d in the queue", left, queue.Depth())
	}
}

func TestFileIsFollowedThroughTearsAndRotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "changes")
	first := line("0 u 1.1 key=a")
	appendTo(t, path, first+`{"op":"u","torn`)
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	var r recorder
	var old []byte
	err := consumer.Read(ctx, consumer.File(path), r.Options, func(ctx context.Context, batch consumer.Batch) (err error) {
		switch err = r.handle(ctx, batch); len(r.got) {
		case 1:
			old, err = batch.Checkpoint, os.Truncate(path, int64(len(first)))
			appendTo(t, path, line("0 u 2.1 key=a"))
			err = errors.Join(err, os.Rename(path, path+".1"))
			appendTo(t, path, line("0 u 3.1 key=a"))
		case 3:
			cancel()
		}
		return err
	})
	if got := strings.Join(r.got, " "); !errors.Is(err, context.Canceled) || got != "u1.1 u2.1 u3.1" {
		t.Errorf("got %q and %v", got, err)
	}
	// An offset in the old file says nothing about the new one.
	(&recorder{Options: consumer.Options{Checkpoint: old}}).want(t, consumer.File(path), "u3.1")
	(&recorder{Options: consumer.Options{Checkpoint: old}}).want(t, consumer.File(path+".1"), "u2.1")
}

func TestTrigger(t *testing.T) {
	cloud := fakeaws.Start(t)
	cloud.PutObject("large", "row", []byte(line("0 u 3.1 key=a")))
	r, refusal := recorder{}, errors.New("refused")
	trigger := must(consumer.NewTrigger(t.Context(), consumer.Options{AWS: new(testbed.AWSConfig(cloud.URL)), Store: mapStore{}}, func(ctx context.Context, batch consumer.Batch) error {
		if err := refusal; err != nil {
			refusal = nil
			return err
		}
		for _, e := range batch.Events {
			if e.OneLane != (e.Op == gateway.OpDDL) {
				t.Errorf("%s %s has OneLane %v", e.Op, e.ID, e.OneLane)
			}
		}
		return r.handle(ctx, batch)
	}))
	records := must(json.Marshal(events.KinesisEvent{Records: []events.KinesisEventRecord{
		{EventSource: "aws:kinesis", Kinesis: events.KinesisRecord{Data: []byte(line("0 u 1.1 key=a") + line("0 ddl 2.1") + line("0 resolved 2+0"))}},
		{EventSource: "aws:kinesis", Kinesis: events.KinesisRecord{Data: []byte(line("1 ddl 2.1"))}},
	}}))
	pointing := func(url string) []byte {
		return must(json.Marshal(events.SQSEvent{Records: []events.SQSMessage{{EventSource: "aws:sqs", Body: string(convention.Pointer{URL: url}.Append(nil))}}}))
	}
	for i, c := range []struct {
		payload []byte
		want    string
	}{
		{records, "refused"}, {records, "<nil>"}, {records, "<nil>"}, {pointing("s3://large/row"), "<nil>"},
		{pointing("s3://large/expired"), "restore the object"}, {[]byte(`{"status":{}}`), "not a Kinesis or SQS event"},
	} {
		if err := trigger.Handle(t.Context(), c.payload); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("invocation %d gave %v, want %s", i, err, c.want)
		}
	}
	if got, want := strings.Join(r.got, " "), "u1.1 ddl2.1 ddl2.1 u3.1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestImportsNoDriverRedisOrHCL(t *testing.T) {
	imports := string(must(exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()))
	for _, name := range []string{"jackc", "go-sql-driver", "go-mysql", "pingcap", "redis", "hashicorp"} {
		if strings.Contains(imports, name) {
			t.Errorf("package consumer pulls in %s", name)
		}
	}
}
