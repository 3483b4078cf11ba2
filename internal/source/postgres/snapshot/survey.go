package snapshot

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway"
)

// surveyTTL is how long a survey outlives its last use. An old one still gives true bounds, but of other sizes.
const surveyTTL = 10 * time.Minute

// surveys has the bounds of tables whose index cannot sort, since finding one there takes a pass over all the keys.
type surveys struct {
	mu    sync.Mutex
	known map[string]*survey
}

// survey is a range's start, and then a bound after every n rows.
type survey struct {
	bounds []gateway.Key
	used   time.Time
}

// next returns the bound that follows another, or nil if it is not known.
func (c *surveys) next(subject string, after gateway.Key) gateway.Key {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.known, func(_ string, s *survey) bool { return time.Since(s.used) > surveyTTL })
	s := c.known[subject]
	if s == nil {
		return nil
	}
	i := slices.IndexFunc(s.bounds, func(key gateway.Key) bool { return reflect.DeepEqual(key, after) })
	if i < 0 || i == len(s.bounds)-1 {
		return nil
	}
	s.bounds, s.used = s.bounds[i:], time.Now()
	return s.bounds[1]
}

func (c *surveys) put(subject string, bounds []gateway.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil {
		c.known = map[string]*survey{}
	}
	c.known[subject] = &survey{bounds, time.Now()}
}

// surveyed is Bound by way of a survey.
func (s *scan) surveyed(ctx context.Context, n int) (gateway.Key, error) {
	within := s.split.Range
	subject := fmt.Sprintf("%q %q %q %d", s.version, s.split.Part, s.split.Where, n)
	itself := func(key gateway.Key) gateway.Key { return key }
	if bound := s.surveys.next(subject, within.After); bound != nil {
		if within.Through == nil {
			return bound, nil
		}
		// Of two equal keys the later comes first.
		pair := []gateway.Key{bound, within.Through}
		sorted, err := sortBy(ctx, s, []int{0, 1}, func(i int) gateway.Key { return pair[i] })
		if err != nil || sorted[0] == 0 {
			return bound, err
		}
	}
	stride := max(1, n/len(s.parts))
	var samples []gateway.Key
	for _, p := range s.parts {
		keys, err := s.keys(ctx, p, selection{within: within}, stride)
		if err != nil {
			return nil, err
		}
		samples = append(samples, keys...)
	}
	samples, err := sortBy(ctx, s, samples, itself)
	if err != nil {
		return nil, err
	}
	bounds := []gateway.Key{within.After}
	for i := n / stride; i < len(samples); i += n / stride {
		bounds = append(bounds, samples[i])
	}
	if len(bounds) == 1 {
		return nil, nil
	}
	s.surveys.put(subject, bounds)
	return bounds[1], nil
}
