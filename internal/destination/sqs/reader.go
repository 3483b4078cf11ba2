package sqs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/internal/transport/awscall"
)

const (
	batchEntries = 10
	// hiddenSeconds is how long a dead reader's messages block their lanes. A live one renews it.
	hiddenSeconds = 30
	renewEvery    = hiddenSeconds * time.Second / 3
	// receivesAtOnce is how many requests ask for messages while the queue has a backlog.
	receivesAtOnce = 8
	// pageBytes is the most that one receive returns.
	pageBytes = batchEntries << 20
)

type queue struct {
	caller *awscall.Caller
	client *sqs.Client
	log    *slog.Logger
	url    string
	// patience is how many seconds a receive waits on an idle queue.
	patience       int32
	busy, drained  bool
	stopRenewing   func()
	spool          destination.Spool
	spoolRead      bool
	spooled        []receipt // oldest first
	spooledHighest uint64

	mutex sync.Mutex
	// hidden is what has been received and not deleted, oldest first.
	hidden []receipt
}

// receipt is a message and what deletes it: a receipt handle, or a name in the spool.
type receipt struct {
	*destination.Message
	id, handle string
}

type reading struct{}

func (reading) Identity(string) string { return "" }

func (reading) Consumes() bool { return true }

func (reading) KeepsTimes() bool { return false }

// OpenReader opens a queue. A message stays there while it is held, and so does the
// rest of its lane. Only in txn_consistent is it moved to the spool instead.
func (reading) OpenReader(ctx context.Context, options destination.ReadOptions) (destination.Reader, error) {
	if options.Mode != gateway.TxnConsistent {
		options.Spool = nil
	} else if options.Spool == nil {
		return nil, &gateway.Problem{
			Err: errors.New("a FIFO queue gives the rest of a transaction only once its start is deleted, which must be kept somewhere meanwhile"),
			Fix: "set Options.Spool, for example to consumer.SpoolDir on a disk that outlasts the process",
		}
	}
	config, err := options.AWS(ctx)
	if err != nil {
		return nil, err
	}
	return openQueue(ctx, config, options.Location, options.Spool, options.Log, renewEvery)
}

func openQueue(ctx context.Context, config aws.Config, url string, spool destination.Spool, log *slog.Logger, renewal time.Duration) (destination.Reader, error) {
	caller, err := awscall.New(config, awscall.QueueRegion(url))
	if err != nil {
		return nil, err
	}
	q := &queue{caller: caller, client: sqs.NewFromConfig(caller.Config), log: log, url: url, spool: spool, spoolRead: spool == nil}
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() {
		for backoff.Sleep(ctx, renewal) == nil {
			q.hideFor(ctx, hiddenSeconds)
		}
	})
	q.stopRenewing = func() { cancel(); group.Wait() }
	q.MoveEnd()
	return q, nil
}

func (q *queue) call(ctx context.Context, what string, call func(context.Context) error) error {
	return destination.Call(ctx, q.log, q.caller, what+" queue "+q.url, pageBytes, q.explain, call)
}

func (q *queue) explain(err error) error {
	fix := "correct the queue's URL, or the region, which is " + q.caller.Config.Region
	if awscall.Denied(awscall.Code(err)) {
		fix = "allow sqs:ReceiveMessage, sqs:DeleteMessage and sqs:ChangeMessageVisibility on the queue"
	}
	return &gateway.Problem{Err: fmt.Errorf("queue %s: %w", q.url, err), Fix: awscall.CommonFix(awscall.Code(err), fix)}
}

func (q *queue) Read(ctx context.Context, _ bool) ([]*destination.Message, error) {
	if !q.spoolRead {
		return q.readSpool(ctx)
	}
	// A FIFO queue gives each group to one request at a time, so a lane is never divided between these.
	requests, wait := 1, q.patience
	if q.busy {
		requests, wait = receivesAtOnce, 0
	}
	pages, errs := make([][]*destination.Message, requests), make([]error, requests)
	var group sync.WaitGroup
	for i := range requests {
		group.Go(func() { pages[i], errs[i] = q.receive(ctx, wait) })
	}
	group.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return nil, errs[i]
	}
	messages := slices.Concat(pages...)
	if len(messages) == 0 && wait > 0 { // Only a request that waits asks all of SQS's servers.
		q.drained, q.patience = true, 10
	}
	q.busy = len(messages) >= batchEntries
	return messages, nil
}

func (q *queue) receive(ctx context.Context, wait int32) (messages []*destination.Message, err error) {
	// With the same attempt id, a retry gets the messages of an answer that was lost.
	input := &sqs.ReceiveMessageInput{
		QueueUrl: &q.url, MaxNumberOfMessages: batchEntries, VisibilityTimeout: hiddenSeconds, WaitTimeSeconds: wait,
		ReceiveRequestAttemptId: aws.String(rand.Text()),
	}
	var page *sqs.ReceiveMessageOutput
	if err := q.call(ctx, "read", func(ctx context.Context) (err error) {
		page, err = q.client.ReceiveMessage(ctx, input)
		return err
	}); err != nil {
		return nil, err
	}
	q.mutex.Lock()
	defer q.mutex.Unlock()
	for _, received := range page.Messages {
		id, handle := aws.ToString(received.MessageId), aws.ToString(received.ReceiptHandle)
		if i := slices.IndexFunc(q.hidden, func(r receipt) bool { return r.id == id }); i >= 0 {
			// A renewal failed. As a copy it would be deleted, while its events are still held.
			q.hidden[i].handle = handle
			continue
		}
		m := &destination.Message{Body: []byte(aws.ToString(received.Body)), Text: true, Unordered: !strings.HasSuffix(q.url, ".fifo"), Name: "message " + id}
		messages, q.hidden = append(messages, m), append(q.hidden, receipt{m, id, handle})
	}
	return messages, nil
}

func (q *queue) readSpool(ctx context.Context) (messages []*destination.Message, err error) {
	bodies, err := q.spool.All(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the spool: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(bodies)) {
		if q.spooledHighest, err = strconv.ParseUint(name, 10, 64); err != nil {
			return nil, &gateway.Problem{Err: fmt.Errorf("the spool holds %q, which no reader put there", name), Fix: "give each queue a spool that is used for nothing else"}
		}
		m := &destination.Message{Body: bodies[name], Text: true, Name: "spooled message " + name}
		messages, q.spooled = append(messages, m), append(q.spooled, receipt{Message: m, handle: name})
	}
	q.spoolRead = true
	return messages, nil
}

func (q *queue) Acknowledge(ctx context.Context) error {
	q.mutex.Lock()
	hidden := slices.Clone(q.hidden)
	q.mutex.Unlock()
	var done []receipt
	gone := map[*destination.Message]bool{}
	for _, r := range hidden {
		if r.Held > 0 && q.spool == nil {
			continue
		}
		if r.Held > 0 {
			q.spooledHighest++
			name := fmt.Sprintf("%020d", q.spooledHighest)
			if err := q.spool.Put(ctx, name, r.Body); err != nil {
				return fmt.Errorf("write to the spool: %w", err)
			}
			q.spooled = append(q.spooled, receipt{Message: r.Message, handle: name})
		}
		done, gone[r.Message] = append(done, r), true
	}
	if err := q.delete(ctx, done); err != nil {
		return err
	}
	q.mutex.Lock()
	q.hidden = slices.DeleteFunc(q.hidden, func(r receipt) bool { return gone[r.Message] })
	q.mutex.Unlock()

	for _, r := range q.spooled {
		if r.Held == 0 {
			if err := q.spool.Delete(ctx, r.handle); err != nil {
				return fmt.Errorf("delete from the spool: %w", err)
			}
		}
	}
	q.spooled = slices.DeleteFunc(q.spooled, func(r receipt) bool { return r.Held == 0 })
	return nil
}

// delete goes oldest first, so that what a crash leaves of a lane has no gaps.
func (q *queue) delete(ctx context.Context, done []receipt) error {
	for batch := range slices.Chunk(done, batchEntries) {
		entries := make([]types.DeleteMessageBatchRequestEntry, len(batch))
		for i, r := range batch {
			entries[i] = types.DeleteMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: &r.handle}
		}
		if err := q.call(ctx, "delete from", func(ctx context.Context) error {
			output, err := q.client.DeleteMessageBatch(ctx, &sqs.DeleteMessageBatchInput{QueueUrl: &q.url, Entries: entries})
			if err != nil {
				return err
			}
			for _, failed := range output.Failed {
				// The sender's fault is a stale receipt: that message comes again, as a resend.
				if !failed.SenderFault {
					return fmt.Errorf("%s: %s", aws.ToString(failed.Code), aws.ToString(failed.Message))
				}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// hideFor sets how long the received messages stay hidden. If it fails they come again, early or late.
func (q *queue) hideFor(ctx context.Context, seconds int32) {
	q.mutex.Lock()
	hidden := slices.Clone(q.hidden)
	q.mutex.Unlock()
	ctx, cancel := context.WithTimeout(ctx, renewEvery)
	defer cancel()
	for batch := range slices.Chunk(hidden, batchEntries) {
		entries := make([]types.ChangeMessageVisibilityBatchRequestEntry, len(batch))
		for i, r := range batch {
			entries[i] = types.ChangeMessageVisibilityBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: &r.handle, VisibilityTimeout: seconds}
		}
		_, err := q.client.ChangeMessageVisibilityBatch(ctx, &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: &q.url, Entries: entries})
		if err != nil && !errors.Is(err, context.Canceled) {
			q.log.Warn("could not change how long messages stay hidden", "queue", q.url, "error", err)
			return
		}
	}
}

func (q *queue) MoveEnd() { q.drained, q.patience = false, 1 }

func (q *queue) Drained() bool { return q.drained }

// Close gives back what was not handled, so that the next reader need not wait for it.
func (q *queue) Close() {
	q.stopRenewing()
	q.hideFor(context.Background(), 0)
	q.caller.Close()
}
