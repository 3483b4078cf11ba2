package lineage

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// Trackers has a Tracker for the pipeline's rules, and one for each scope of sinks. Each hears of every
// migration and guesses for itself, so that no set of rules changes what another hides.
// A method that is named as a Tracker's does the same for all.
type Trackers struct {
	pipeline *gateway.Pipeline
	shaping  Shaping
	own      *Tracker
	scopes   []*scope
	// every has own and the scopes' Trackers, and scopeOf the scope of each sink that has one, or had until this start.
	every   []*Tracker
	scopeOf map[string]*scope
	// opening is the news of the scopes' start.
	opening News
	// tried has what the last Vet found of each table.
	tried map[gateway.TableName]trial
}

// Open takes over a state's lineages, and brings them together with a first look at the catalog.
func Open(pipeline *gateway.Pipeline, shaping Shaping, book *ledger.Book, first source.Catalog) *Trackers {
	t := &Trackers{pipeline: pipeline, shaping: shaping, scopeOf: map[string]*scope{}}
	t.own = newTracker(shape.RulesOf(pipeline), &pipeline.Source, book, first)
	t.every = []*Tracker{t.own}
	t.openScopes(book, first)
	return t
}

// Take returns the news, and starts afresh.
func (t *Trackers) Take() News {
	news := t.opening
	t.opening = News{}
	news.add(t.own.Take())
	for _, s := range t.scopes {
		news.add(s.take())
	}
	return news
}

func (n *News) add(more News) {
	n.Warnings, n.Revealed = append(n.Warnings, more.Warnings...), append(n.Revealed, more.Revealed...)
	if len(more.Now)+len(more.WhenPassed) > 0 && n.Now == nil {
		n.Now, n.WhenPassed = map[string][]byte{}, map[string][]byte{}
	}
	maps.Copy(n.Now, more.Now)
	maps.Copy(n.WhenPassed, more.WhenPassed)
}

// Past returns the pipeline's, with the sinks' in it.
func (t *Trackers) Past(name gateway.TableName, relation *source.Relation) shape.Past {
	past := t.own.Past(name, relation)
	for _, s := range t.scopes {
		past.Sinks = s.appendPast(past.Sinks, s.Past(name, relation))
	}
	return past
}

// Look learns from a look at the catalog.
func (t *Trackers) Look(found source.Catalog, isNew IsNew) {
	for _, one := range t.every {
		one.Look(found, isNew)
	}
}

// Reach says that the stream has got to a look.
func (t *Trackers) Reach(found source.Catalog, at gateway.Position, gone func(id uint32) bool) {
	for _, one := range t.every {
		one.Reach(found, at, gone)
	}
}

// Sight takes note of a table's true columns at the stream's place.
func (t *Trackers) Sight(columns *gateway.Table, isNew bool) {
	for _, one := range t.every {
		one.Sight(columns, isNew)
	}
}

// Follow takes a step of a database that logs its DDL.
func (t *Trackers) Follow(step source.Step) {
	for _, one := range t.every {
		one.Follow(step)
	}
}

// Idle reports whether there is nothing to follow.
func (t *Trackers) Idle() bool { return len(t.scopes) == 0 && t.own.Idle() }

// Concerns reports whether Resolve needs a step's relation.
func (t *Trackers) Concerns(step source.Step, partitions []uint32) bool {
	return slices.ContainsFunc(t.every, func(one *Tracker) bool { return one.Concerns(step, partitions) })
}

// Resolve returns the past of a Seen step's columns.
func (t *Trackers) Resolve(step source.Step, r *source.Relation, partitions []uint32, age Age) (past shape.Past, doubt Doubt) {
	if t.own.Concerns(step, partitions) {
		past, doubt.All = t.own.Resolve(step, r, partitions, age)
	}
	for _, s := range t.scopes {
		if !s.Concerns(step, partitions) {
			continue
		}
		own, unsure := s.Resolve(step, r, partitions, age)
		if past.Sinks = s.appendPast(past.Sinks, own); unsure {
			doubt.Sinks = append(doubt.Sinks, s.Sinks...)
		}
	}
	return past, doubt
}

// Doubt says for whom a past hides a column that may well be another: for All if the pipeline's does, and for some Sinks.
type Doubt struct {
	All   bool
	Sinks []string
}

// Any reports whether there is doubt.
func (d Doubt) Any() bool { return d.All || len(d.Sinks) > 0 }

// With returns both doubts as one.
func (d Doubt) With(other Doubt) Doubt {
	return Doubt{All: d.All || other.All, Sinks: slices.Concat(d.Sinks, other.Sinks)}
}

// Among returns those of the sinks that it concerns.
func (d Doubt) Among(sinks []string) []string {
	return slices.DeleteFunc(slices.Clone(sinks), func(sink string) bool { return !d.All && !slices.Contains(d.Sinks, sink) })
}

// Settle returns a past whose doubtful parts are those of a sure one.
func (d Doubt) Settle(doubtful, sure shape.Past) shape.Past {
	doubted := func(own shape.SinkPast) bool { return slices.Contains(d.Sinks, own.Sinks[0]) }
	sinks := slices.Concat(slices.DeleteFunc(slices.Clone(doubtful.Sinks), doubted),
		slices.DeleteFunc(slices.Clone(sure.Sinks), func(own shape.SinkPast) bool { return !doubted(own) }))
	if d.All {
		doubtful = sure
	}
	doubtful.Sinks = sinks
	return doubtful
}
