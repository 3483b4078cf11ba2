package fakeaws

import "time"

// The rates of EnforceRates, for one second.
const (
	ShardBytes   = 1_000_000
	ShardRecords = 1000
	FIFOCalls    = 300
)

// EnforceRates makes writes beyond the services' rates fail as throttled. The rates are those of a Kinesis shard,
// of a FIFO queue and, if its FifoThroughputLimit is perMessageGroupId, of each of its groups instead.
// Each may save up one second's worth.
func (s *Server) EnforceRates(on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enforcesRates = on
}

// TakeRates has an unseen writer use a share, below 1, of each rate that is enforced.
func (s *Server) TakeRates(share float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.takenRates = share
}

// left returns what the unseen writer leaves of a rate.
func (s *Server) left(rate int) int { return max(int(float64(rate)*(1-s.takenRates)), 1) }

// Traffic is the bytes of the valid entries that reached a stream or queue, and of those that it acknowledged.
// Requests that a fault turned away whole are in neither.
type Traffic struct {
	Offered, Stored int64
	// Throttled counts the entries that EnforceRates refused.
	Throttled int
}

// Traffic returns the counts so far. Partition keys are included.
func (st *Stream) Traffic() Traffic {
	st.server.mu.Lock()
	defer st.server.mu.Unlock()
	return st.traffic
}

// Traffic returns the counts so far. Attributes are included.
func (q *Queue) Traffic() Traffic {
	q.server.mu.Lock()
	defer q.server.mu.Unlock()
	return q.traffic
}

// allowance is a token bucket that holds one second. The zero value is full.
type allowance struct{ fullAt time.Time }

// after returns the allowance once amount is taken. A full one grants any amount, or the largest records would never pass.
func (a allowance) after(now time.Time, amount, rate int) (next allowance, granted bool) {
	cost := time.Duration(amount) * time.Second / time.Duration(rate)
	if !a.fullAt.After(now) {
		return allowance{now.Add(cost)}, true
	}
	next.fullAt = a.fullAt.Add(cost)
	return next, next.fullAt.Sub(now) <= time.Second
}

func (sh *shard) admit(s *Server, now time.Time, size int) bool {
	bytes, bytesFit := sh.bytes.after(now, size, s.left(ShardBytes))
	count, countFits := sh.count.after(now, 1, s.left(ShardRecords))
	if bytesFit && countFits {
		sh.bytes, sh.count = bytes, count
	}
	return bytesFit && countFits
}

// admission returns a function that says whether one call may write to a group. The call counts once against each rate.
func (q *Queue) admission() func(group string) bool {
	granted := map[string]bool{}
	return func(group string) bool {
		if !q.server.enforcesRates || !q.fifo {
			return true
		}
		if !q.limitsGroups() {
			group = ""
		}
		if _, asked := granted[group]; !asked {
			var next allowance
			if next, granted[group] = q.calls[group].after(q.server.now(), 1, q.server.left(FIFOCalls)); granted[group] {
				q.calls[group] = next
			}
		}
		return granted[group]
	}
}

func (q *Queue) limitsGroups() bool {
	return q.attributes["FifoThroughputLimit"] == "perMessageGroupId"
}
