package sqs

import (
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

func TestHeldMessageStaysHiddenUntilClose(t *testing.T) {
	cloud := fakeaws.Start(t)
	config, url := testbed.AWSConfig(cloud.URL), cloud.CreateQueue("changes.fifo", nil).URL
	rival := sqs.NewFromConfig(config)
	if _, err := rival.SendMessageBatch(t.Context(), &sqs.SendMessageBatchInput{QueueUrl: &url, Entries: []types.SendMessageBatchRequestEntry{{
		Id: new("0"), MessageBody: new("a barrier"), MessageGroupId: new("0"), MessageDeduplicationId: new("0"),
	}}}); err != nil {
		t.Fatal(err)
	}
	visible := func() bool {
		page, err := rival.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{QueueUrl: &url})
		if err != nil {
			t.Fatal(err)
		}
		return len(page.Messages) > 0
	}
	renewals := func() (count int) {
		for _, call := range cloud.Calls() {
			if call.Action == "ChangeMessageVisibilityBatch" {
				count++
			}
		}
		return count
	}

	reader, err := openQueue(t.Context(), config, url, nil, slog.New(slog.DiscardHandler), 5*time.Millisecond)
	if err != nil {
		t.Fatal(err)
	}
	closeReader := sync.OnceFunc(reader.Close)
	defer closeReader()
	messages, err := reader.Read(t.Context(), false)
	if err != nil || len(messages) != 1 {
		t.Fatalf("got %d messages and %v", len(messages), err)
	}
	messages[0].Held++
	if err := reader.Acknowledge(t.Context()); err != nil {
		t.Fatal(err)
	}
	for held := renewEvery; held <= 2*hiddenSeconds*time.Second; held += renewEvery {
		cloud.Advance(renewEvery)
		// Renewals do not overlap, so the first has taken effect when the second arrives.
		want := renewals() + 2
		testbed.Eventually(t, "a renewal", func() bool { return renewals() >= want })
		if visible() {
			t.Fatalf("another reader got the message after %s", held)
		}
	}
	if closeReader(); !visible() {
		t.Error("Close did not give the message back")
	}
}
