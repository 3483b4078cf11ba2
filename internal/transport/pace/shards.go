package pace

import (
	"math"
	"sync"
)

// Unlimited is a limit that does not apply. It is finite, so that loads can be taken from it.
const Unlimited = math.MaxFloat32

// Shards knows which shard of a destination each route leads to. It is safe for concurrent use.
type Shards struct {
	rate  Load
	guess func(route uint64) string

	mu      sync.Mutex
	byName  map[string]*Shard
	byRoute map[uint64]*Shard
}

// NewShards takes a shard's documented rate, a second, and names a route's shard until Move does.
func NewShards(rate Load, guess func(route uint64) string) *Shards {
	return &Shards{rate: rate, guess: guess, byName: map[string]*Shard{}, byRoute: map[uint64]*Shard{}}
}

// Of returns a route's shard.
func (s *Shards) Of(route uint64) *Shard {
	s.mu.Lock()
	defer s.mu.Unlock()
	shard := s.byRoute[route]
	if shard == nil {
		shard = s.lead(route, s.guess(route))
	}
	return shard
}

// Move notes the shard that stored a route's message. One that is new has no pace yet.
func (s *Shards) Move(route uint64, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lead(route, name)
}

func (s *Shards) lead(route uint64, name string) *Shard {
	shard := s.byName[name]
	if shard == nil {
		shard = &Shard{rate: s.rate, name: name}
		s.byName[name] = shard
	}
	shard.routes++
	if old := s.byRoute[route]; old != nil {
		if old.routes--; old.routes == 0 {
			delete(s.byName, old.name)
		}
	}
	s.byRoute[route] = shard
	return shard
}
