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
