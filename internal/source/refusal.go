package source

import (
	"errors"
	"strings"

	"github.com/sluice/sluice/gateway"
)

// Refusal joins the failures among findings into one Problem, or returns nil.
func Refusal(findings []gateway.Finding) error {
	var messages, fixes []string
	for _, f := range findings {
		if f.Level == gateway.Failure {
			messages, fixes = append(messages, f.Message), append(fixes, f.Fix)
		}
	}
	if messages == nil {
		return nil
	}
	return &gateway.Problem{Err: errors.New(strings.Join(messages, "\n")), Fix: strings.Join(fixes, "\nfix: ")}
}

// ForeignSlotFix is the advice for ErrForeignSlot, to whoever would drop the slot with the given command.
func ForeignSlotFix(command string) string {
	return "if another deployment uses the slot, give this one its own `name` or `slot`, or that deployment's state; " +
		"if another tool has left it, and its plugin is pgoutput, `sluice adopt` goes on from it without a gap, and so does `sluice adopt --force` if the state was lost; " +
		"`sluice " + command + " --force` drops it, and then " + MissedDeletes
}

// MissedDeletes ends the advice to give up a position.
const MissedDeletes = "rows deleted in the gap are not recovered, except by snapshot_markers or `sluice verify --repair`"

// StartOver is the advice for a position that is lost.
const StartOver = "run `sluice reset` to start over from a new snapshot; " + MissedDeletes

// AsWarnings returns the failures among findings, as warnings.
func AsWarnings(findings []gateway.Finding) (warnings []gateway.Finding) {
	for _, f := range findings {
		if f.Level == gateway.Failure {
			f.Level = gateway.Warning
			warnings = append(warnings, f)
		}
	}
	return warnings
}
