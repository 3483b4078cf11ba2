package source

import "regexp"

var (
	// quoted reaches from a message's first quote to its last, since a value may hold quotes itself.
	quoted = regexp.MustCompile(`(?s)["'].*["']`)
	// ofNames is the class of SQLSTATE whose messages quote only the statement's own names.
	ofNames = regexp.MustCompile(`SQLSTATE 42...\)|\(42...\):`)
)

// WithoutValues blanks out what a server's error quotes. A user's SQL can make that a hidden column's value.
func WithoutValues(err error) error {
	if err == nil {
		return nil
	}
	text := quoted.ReplaceAllString(err.Error(), `"..."`)
	if ofNames.MatchString(text) {
		return err
	}
	return blanked{text, err}
}

type blanked struct {
	text  string
	cause error
}

func (b blanked) Error() string { return b.text }
func (b blanked) Unwrap() error { return b.cause }
