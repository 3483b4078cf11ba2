package awscall

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/test/testbed"
)

func status(t *testing.T, config aws.Config) transport.Status {
	config.Retryer = nil
	caller, err := New(config, "")
	if err != nil {
		t.Fatal(err)
	}
	defer caller.Close()
	return caller.Do(t.Context(), nil, 0, func(err error) error { return err }, func(ctx context.Context) error {
		_, err := kinesis.NewFromConfig(caller.Config).ListStreams(ctx, &kinesis.ListStreamsInput{})
		return err
	}).Status
}

func TestAnswers(t *testing.T) {
	failure := func(code, message string) string { return fmt.Sprintf(`{"__type":%q,"message":%q}`, code, message) }
	for _, test := range []struct {
		status int
		body   string
		want   transport.Status
	}{
		{200, "{}", transport.Stored},
		{200, `{"StreamNames":[`, transport.Unknown},
		{0, "", transport.Unknown},
		{500, failure("InternalFailureException", ""), transport.Unknown},
		{504, "<html>", transport.Unknown},
		{503, failure("SlowDown", ""), transport.Refused},
		{400, failure("KMSThrottlingException", ""), transport.Refused},
		{400, failure("ExpiredTokenException", ""), transport.Refused},
		{400, failure("InvalidSignatureException", "Signature expired: too early"), transport.Refused},
		{400, failure("InvalidSignatureException", "it does not match"), transport.Fatal},
		{400, failure("KMSDisabledException", ""), transport.Fatal},
		{413, "", transport.Fatal},
	} {
		requests := make(chan struct{}, 10)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if requests <- struct{}{}; test.status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(test.status)
			_, _ = w.Write([]byte(test.body))
		}))
		if got := status(t, testbed.AWSConfig(server.URL)); got != test.want || len(requests) != 1 {
			t.Errorf("%+v: got %v after %d requests", test, got, len(requests))
		}
		server.Close()
	}
}

func TestRequestThatNeverLeftIsRefused(t *testing.T) {
	server := httptest.NewServer(nil)
	config := testbed.AWSConfig(server.URL)
	config.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return aws.Credentials{}, errors.New("none") })
	if got := status(t, config); got != transport.Refused {
		t.Errorf("without credentials: got %v", got)
	}
	server.Close()
	if got := status(t, testbed.AWSConfig(server.URL)); got != transport.Refused {
		t.Errorf("without a connection: got %v", got)
	}
}
