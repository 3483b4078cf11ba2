// Package overflow keeps messages that are too large for their destination in
// S3. An object is stored before its pointer is sent, and is never removed.
package overflow

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/transport/awscall"
)

// Bucket is a prefix in an S3 bucket. It is safe for concurrent use.
type Bucket struct {
	caller       *awscall.Caller
	client       *s3.Client
	name, prefix string
}

// New returns the Bucket at s3://bucket/prefix. It makes no call.
func New(config aws.Config, url string) (*Bucket, error) {
	name, prefix, ok := convention.SplitURL(url)
	if !ok {
		return nil, &gateway.Problem{Err: fmt.Errorf("overflow %q is not an S3 URL", url), Fix: `write overflow = "s3://bucket/prefix"`}
	}
	if prefix != "" && !strings.HasSuffix(prefix, "/") {
		prefix += "/"
	}
	caller, err := awscall.New(config, "")
	if err != nil {
		return nil, err
	}
	client := s3.NewFromConfig(caller.Config, func(o *s3.Options) {
		// Emulators and private endpoints have no host name for each bucket.
		o.UsePathStyle = o.BaseEndpoint != nil
	})
	return &Bucket{caller: caller, client: client, name: name, prefix: prefix}, nil
}

// URL returns where Put keeps the named object.
func (b *Bucket) URL(name string) string { return "s3://" + b.name + "/" + b.prefix + name }

// Put tries once to store an object. It is safe to repeat.
func (b *Bucket) Put(ctx context.Context, guard func() error, name string, body []byte) transport.Delivery {
	return b.caller.Do(ctx, guard, len(body), b.explain, func(ctx context.Context) error {
		_, err := b.client.PutObject(ctx, &s3.PutObjectInput{Bucket: &b.name, Key: aws.String(b.prefix + name), Body: bytes.NewReader(body)})
		return err
	})
}

// Check looks for the bucket, and changes nothing.
func (b *Bucket) Check(ctx context.Context, subject string) gateway.Finding {
	err := b.caller.Read(ctx, b.explain, func(ctx context.Context) error {
		_, err := b.client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.name})
		return err
	})
	switch {
	case err == nil:
		return gateway.Finding{Level: gateway.OK, Subject: subject, Message: "overflow bucket " + b.name + " exists"}
	case awscall.Status(err) == http.StatusForbidden:
		return gateway.Finding{
			Level: gateway.Warning, Subject: subject,
			Message: "overflow bucket " + b.name + " exists, but may not be listed, so it may belong to someone else",
			Fix:     "make sure that s3:PutObject is allowed on " + b.objects() + "; only this check needs s3:ListBucket",
		}
	}
	return gateway.Failed(subject, err, "make sure that S3 can be reached from here: in a VPC, through NAT or a gateway endpoint")
}

// Close drops idle connections.
func (b *Bucket) Close() { b.caller.Close() }

func (b *Bucket) objects() string { return "arn:aws:s3:::" + b.name + "/" + b.prefix + "*" }

func (b *Bucket) explain(err error) error {
	fix := awscall.CommonFix(awscall.Code(err), "allow s3:PutObject on "+b.objects())
	if status := awscall.Status(err); status == http.StatusNotFound || status < 400 {
		fix = fmt.Sprintf("correct overflow, or create the bucket in this region: aws s3 mb s3://%s --region %s", b.name, b.caller.Config.Region)
	}
	return &gateway.Problem{Err: fmt.Errorf("overflow bucket %s: %w", b.name, err), Fix: fix}
}
