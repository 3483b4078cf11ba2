package consumer_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
)

func TestUnreadableSinkIsRefusedByName(t *testing.T) {
	for kind, want := range map[string]string{
		"kafka":  `there is no sink type "kafka"` + "\n" + `fix: use "kinesis", "sqs", `,
		"stdout": "keeps nothing to read back",
		"sqs":    "the source has no name",
	} {
		err := consumer.Read(t.Context(), consumer.Sink(gateway.Sink{Type: kind}), consumer.Options{}, nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", kind, err, want)
		}
	}
}
