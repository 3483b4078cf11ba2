// Package bucket keeps objects under a prefix in S3: messages that overflow their destination, and a buffer's segments.
package bucket

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/transport/awscall"
)

// Use is the attribute that names a bucket.
type Use string

// The uses.
const (
	Overflow Use = "overflow"
	Buffer   Use = "buffer"
)

// Bucket is a prefix in an S3 bucket. It is safe for concurrent use.
type Bucket struct {
	caller       *awscall.Caller
	client       *s3.Client
	use          Use
	name, prefix string
}

// New returns the Bucket at s3://bucket/prefix. It makes no call.
func New(config aws.Config, use Use, url string) (*Bucket, error) {
	name, prefix, ok := convention.SplitURL(url)
	if !ok {
		return nil, &gateway.Problem{Err: fmt.Errorf("%s %q is not an S3 URL", use, url), Fix: fmt.Sprintf(`write %s = "s3://bucket/prefix"`, use)}
	}
	if prefix != "" && !strings.HasSuffix(prefix, "/") {
		prefix += "/"
	}
	caller, err := awscall.New(config, "")
	if err != nil {
		return nil, err
	}
	return &Bucket{caller: caller, client: NewClient(caller), use: use, name: name, prefix: prefix}, nil
}

// NewClient returns an S3 client whose calls go through a caller.
func NewClient(caller *awscall.Caller) *s3.Client {
	return s3.NewFromConfig(caller.Config, func(o *s3.Options) {
		// Emulators and private endpoints have no host name for each bucket.
		o.UsePathStyle = o.BaseEndpoint != nil
		o.DisableLogOutputChecksumValidationSkipped = true
	})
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

// Get returns an object of about size bytes, or fs.ErrNotExist.
func (b *Bucket) Get(ctx context.Context, name string, size int) ([]byte, error) {
	var body bytes.Buffer
	err := b.caller.Do(ctx, nil, size, b.explain, func(ctx context.Context) error {
		out, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: aws.String(b.prefix + name)})
		if err != nil {
			return err
		}
		defer out.Body.Close()
		body.Grow(min(max(int(aws.ToInt64(out.ContentLength)), 0), 2*size) + bytes.MinRead)
		_, err = body.ReadFrom(out.Body)
		return err
	}).Err
	if awscall.Code(err) == "NoSuchKey" {
		return nil, fs.ErrNotExist
	}
	return body.Bytes(), err
}

// List returns, in order, the first thousand names that start with a prefix. A bucket that is gone has none.
func (b *Bucket) List(ctx context.Context, prefix string) (names []string, err error) {
	err = b.caller.Read(ctx, b.explain, func(ctx context.Context) error {
		out, err := b.client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: aws.String(b.prefix + prefix)})
		if err != nil {
			return err
		}
		for _, object := range out.Contents {
			names = append(names, strings.TrimPrefix(aws.ToString(object.Key), b.prefix))
		}
		return nil
	})
	if awscall.Code(err) == "NoSuchBucket" {
		return nil, nil
	}
	return names, err
}

// Delete tries once to remove an object, which need not exist.
func (b *Bucket) Delete(ctx context.Context, guard func() error, name string) error {
	return b.caller.Do(ctx, guard, 0, b.explain, func(ctx context.Context) error {
		_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: aws.String(b.prefix + name)})
		return err
	}).Err
}

// Check looks for an overflow bucket, and changes nothing.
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
	rights := "allow s3:PutObject on " + b.objects()
	if b.use == Buffer {
		rights = "allow s3:PutObject, s3:GetObject and s3:DeleteObject on " + b.objects() + ", and s3:ListBucket on the bucket"
	}
	fix := awscall.CommonFix(awscall.Code(err), rights)
	if status := awscall.Status(err); status == http.StatusNotFound || status < 400 {
		fix = fmt.Sprintf("correct %s, or create the bucket in this region: aws s3 mb s3://%s --region %s", b.use, b.name, b.caller.Config.Region)
	}
	return &gateway.Problem{Err: fmt.Errorf("%s bucket %s: %w", b.use, b.name, err), Fix: fix}
}
