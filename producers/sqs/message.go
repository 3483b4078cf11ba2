package sqs

import (
	"bytes"
	"strconv"

	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/internal/format/jsontext"
	"github.com/sluice/sluice/internal/transport/queue"
	"github.com/sluice/sluice/producers"
)

const (
	mostGroupBytes = 128
	// A Number attribute has up to 38 digits.
	mostDigits = 38
)

func appendGroup(dst []byte, entry *queue.Entry) []byte {
	group := entry.Group
	switch {
	case group == nil:
		return append(strconv.AppendInt(append(dst, '"'), int64(entry.Lane), 10), '"')
	case len(group) == 0 || len(group) > mostGroupBytes || bytes.ContainsFunc(group, func(r rune) bool { return r <= ' ' || r > '~' }):
		group = convention.Digest(group)
	}
	return jsontext.AppendString(dst, group)
}

func appendAttributes(dst []byte, attributes []producers.Attribute) []byte {
	dst = append(dst, '{')
	for _, a := range attributes {
		kind := "String"
		if a.Number && len(a.Value) <= mostDigits && !bytes.ContainsAny(a.Value, "eE") {
			kind = "Number"
		}
		dst = append(append(append(jsontext.AppendQuoted(dst, a.Name), `:{"DataType":"`...), kind...), `","StringValue":`...)
		dst = append(jsontext.AppendString(dst, a.Value), "},"...)
	}
	return jsontext.Close(dst, '}')
}
