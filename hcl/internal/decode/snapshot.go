package decode

import (
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl/internal/fetch"
	"github.com/sluice/sluice/internal/store"
)

var functionName = regexp.MustCompile(`^((arn:[\w-]+:lambda:[\w-]+:)?\d+:function:)?[\w.-]{1,64}(:[\w$.-]+)?$`)

func (b *block) snapshot() {
	s := &b.pipeline.Snapshot
	s.SkipInitial = b.isFalse("initial")
	s.SplitRows = b.count("split_rows", MaxSplitRows)
	s.Concurrency = b.count("concurrency", MaxConcurrency)
	s.RowsPerSecond, _ = b.integer("rows_per_second", 0, math.MaxInt32)
	s.LoadLimit = b.share("load_limit")
	s.PauseWhen = b.text("pause_when")
	s.MaxAttempts = b.count("max_attempts", MaxAttempts)
	s.AttemptTimeout = b.duration("attempt_timeout", time.Millisecond)
	s.OnStale = choice(b, "on_stale", gateway.ReportWhenStale, gateway.SnapshotWhenStale)
	s.Function = b.matching("function", functionName, `It must be a Lambda function's name or ARN, such as "shop-snapshot".`)
	if kind, err := store.Table.Find(b.pipeline.State.Type); err == nil && b.given("function") {
		b.report(store.FunctionConflicts(kind))
	}
	if b.given("function") && s.AttemptTimeout > MaxFunctionTime {
		b.invalid("attempt_timeout", `A Lambda function runs for at most "15m". Shorten it; a split that takes longer is cut smaller.`)
	}
	for _, hook := range b.children("hook") {
		s.Hooks = append(s.Hooks, b.open(hook).hook())
	}
}

func (b *block) hook() gateway.Hook {
	b.require("sql", `"select 1"`)
	hook := gateway.Hook{Point: gateway.HookPoint(b.variant)}
	if b.text("sql") != "" {
		hook.SQL = b.exactText("sql")
	}
	if name := b.exactText("table"); name != "" {
		if pattern, ok := b.capturedPattern(item{name, b.at("table"), b.value("table").Outside}); ok {
			hook.Table = &pattern
		}
	}
	if split, known := b.integer("split", 0, math.MaxInt32); known {
		hook.Split = &split
	}
	return hook
}

func (b *block) state() {
	s := &b.pipeline.State
	s.Type = b.variant
	if kind, err := store.Table.Find(s.Type); err == nil {
		kind.Decode(entryBlock{b}, s)
	}
}

func (b *block) localPath(name, path string) string {
	if strings.Contains(path, "://") || strings.Contains(path, "\x00") {
		b.invalid(name, "It must be a path on this machine.")
	}
	return fetch.LocalPath(b.file.Origin, path)
}
