package sink

import (
	"context"
	"time"

	"github.com/sluice/sluice/gateway"
)

// announcements paces resolved events, which go to the lanes at most once an interval.
type announcements struct {
	interval time.Duration
	last     time.Time
	// While armed, timer is set for the next time.
	timer *time.Timer
	armed bool
}

// newAnnouncements holds resolved events to about 250 a second. Only a reader
// that merges transactions from many lanes waits for them.
func newAnnouncements(config *gateway.Sink) announcements {
	least := time.Second
	if config.Mode == gateway.TxnConsistent && config.Lanes > 1 {
		least = 50 * time.Millisecond
	}
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return announcements{interval: max(least, time.Duration(config.Lanes)*4*time.Millisecond), timer: timer}
}

// announceSoon sends resolved now if the interval is over, and otherwise leaves it to announceLate.
func (s *Sink) announceSoon(ctx context.Context) error {
	if !s.encoder.canAnnounce() {
		return nil
	}
	a := &s.announcements
	wait := a.interval - time.Since(a.last)
	if wait <= 0 {
		return s.announce(ctx)
	}
	if !a.armed {
		a.armed = true
		a.timer.Reset(wait)
	}
	return nil
}

func (s *Sink) announce(ctx context.Context) error {
	if !s.encoder.canAnnounce() {
		return nil
	}
	a := &s.announcements
	a.last, a.armed = time.Now(), false
	a.timer.Stop()
	return s.encoder.announce(ctx)
}

// announceLate sends the resolved that announceSoon put off. If a transaction is open by then, the next Resolve does.
func (s *Sink) announceLate() {
	a := &s.announcements
	defer a.timer.Stop()
	for {
		select {
		case <-s.life.ctx.Done():
			return
		case <-a.timer.C:
		}
		s.mu.Lock()
		a.armed, s.output.passFullQueue = false, true
		_ = s.life.fail(s.announce(s.life.ctx))
		s.output.passFullQueue = false
		s.mu.Unlock()
	}
}
