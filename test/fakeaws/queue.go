package fakeaws

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

const deduplicationWindow = 5 * time.Minute

// Queue is an SQS queue.
type Queue struct {
	Name, URL, ARN string

	server       *Server
	fifo         bool
	attributes   map[string]string
	messages     []Message
	deliveries   []delivery        // one for each message
	seen         map[[2]string]int // scope and deduplication id, to the index of the message
	deduplicated int
	deleted      int
	groups       map[string]*group // a standard queue has one
	rotation     []*group
	turn         int
	calls        map[string]allowance // by group, or under "" for the queue
	traffic      Traffic
}

// Message is a stored SQS message. Do not change its Body.
type Message struct {
	Body            []byte
	Group           string
	DeduplicationID string
	Arrived         time.Time
	Attributes      map[string]Attribute
}

// Attribute is a message attribute that is not binary.
type Attribute struct{ DataType, StringValue string }

type delivery struct {
	receives    int
	hiddenUntil time.Time
	deleted     bool
}

// group holds indexes of messages.
type group struct {
	waiting  []int // from the oldest that is not deleted
	inFlight []int // handed out, and not yet seen to be deleted or visible again
}

// CreateQueue creates a queue, which is FIFO if its name ends in ".fifo". It replaces one of the same name. The
// attributes that have an effect are MaximumMessageSize, VisibilityTimeout, DeduplicationScope, FifoThroughputLimit and
// ContentBasedDeduplication; nil gives SQS's defaults.
func (s *Server) CreateQueue(name string, attributes map[string]string) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.createQueue(name, attributes)
}

func (s *Server) createQueue(name string, attributes map[string]string) *Queue {
	q := &Queue{
		Name: name, URL: s.URL + "/" + Account + "/" + name, ARN: "arn:aws:sqs:" + Region + ":" + Account + ":" + name,
		server: s, fifo: strings.HasSuffix(name, ".fifo"), seen: map[[2]string]int{}, groups: map[string]*group{},
		calls: map[string]allowance{},
	}
	q.attributes = map[string]string{
		"QueueArn": q.ARN, "MaximumMessageSize": strconv.Itoa(mib), "VisibilityTimeout": "30", "MessageRetentionPeriod": "345600", "DelaySeconds": "0",
	}
	if q.fifo {
		maps.Copy(q.attributes, map[string]string{
			"FifoQueue": "true", "ContentBasedDeduplication": "false", "DeduplicationScope": "queue", "FifoThroughputLimit": "perQueue",
		})
	}
	maps.Copy(q.attributes, attributes)
	s.queues[name] = q
	return q
}

// Queue returns the queue of this name, or nil.
func (s *Server) Queue(name string) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queues[name]
}

// Messages returns every message in the order of storing, deleted ones included. It copies nothing, so polling it is cheap.
func (q *Queue) Messages() []Message {
	q.server.mu.Lock()
	defer q.server.mu.Unlock()
	return slices.Clip(q.messages)
}

// Deduplicated returns how many messages were acknowledged and dropped as copies.
func (q *Queue) Deduplicated() int {
	q.server.mu.Lock()
	defer q.server.mu.Unlock()
	return q.deduplicated
}

// Depth returns how many messages no consumer has deleted.
func (q *Queue) Depth() int {
	q.server.mu.Lock()
	defer q.server.mu.Unlock()
	return len(q.messages) - q.deleted
}

// SetAttribute changes one of the queue's attributes.
func (q *Queue) SetAttribute(name, value string) {
	q.server.mu.Lock()
	defer q.server.mu.Unlock()
	q.attributes[name] = value
}

func (q *Queue) number(attribute string) int {
	n, _ := strconv.Atoi(q.attributes[attribute])
	return n
}

// store returns the index of the message, or of the one that it is a copy of.
func (q *Queue) store(m Message) int {
	index, groupID := len(q.messages), ""
	if q.fifo {
		groupID = m.Group
		key := [2]string{"", m.DeduplicationID}
		if q.attributes["DeduplicationScope"] == "messageGroup" {
			key[0] = m.Group
		}
		if first, ok := q.seen[key]; ok && m.Arrived.Sub(q.messages[first].Arrived) < deduplicationWindow {
			q.deduplicated++
			return first
		}
		q.seen[key] = index
	}
	g := q.groups[groupID]
	if g == nil {
		g = &group{}
		q.groups[groupID], q.rotation = g, append(q.rotation, g)
	}
	g.waiting = append(g.waiting, index)
	q.messages, q.deliveries = append(q.messages, m), append(q.deliveries, delivery{})
	return index
}

func (d delivery) inFlight(now time.Time) bool { return !d.deleted && d.hiddenUntil.After(now) }

// take hands out up to limit messages. A FIFO group gives none while one of its messages is in flight.
func (q *Queue) take(limit int, hideFor time.Duration) (taken []int) {
	now := q.server.now()
	for range q.rotation {
		if len(taken) == limit {
			break
		}
		q.turn = (q.turn + 1) % len(q.rotation)
		g := q.rotation[q.turn]
		g.inFlight = slices.DeleteFunc(g.inFlight, func(i int) bool { return !q.deliveries[i].inFlight(now) })
		if q.fifo && len(g.inFlight) > 0 {
			continue
		}
		for len(g.waiting) > 0 && q.deliveries[g.waiting[0]].deleted {
			g.waiting = g.waiting[1:]
		}
		for _, i := range g.waiting {
			if len(taken) == limit {
				break
			}
			if d := &q.deliveries[i]; !d.deleted && !d.inFlight(now) {
				d.receives, d.hiddenUntil = d.receives+1, now.Add(hideFor)
				taken, g.inFlight = append(taken, i), append(g.inFlight, i)
			}
		}
	}
	return taken
}
