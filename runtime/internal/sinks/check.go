package sinks

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/transport/overflow"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/producers/file"
	"github.com/sluice/sluice/producers/kinesis"
	"github.com/sluice/sluice/producers/sqs"
)

const reachAWS = "make sure that AWS credentials and a region are set, and that the service can be reached from here: in a VPC, through NAT or an endpoint"

// Check tests a sink's preconditions, and changes nothing.
func Check(ctx context.Context, pipeline *gateway.Pipeline, config gateway.Sink, env Env) []gateway.Finding {
	subject := "sink " + config.Name
	var findings []gateway.Finding
	switch config.Type {
	case "stdout":
		findings = verdict(subject, nil, "writes to standard output", "")
	case "file":
		findings = verdict(subject, file.Check(config.Path), config.Path+" can be written", "free some space on its disk")
	case "kinesis", "sqs":
		findings = checkAWS(ctx, subject, config, env)
	default:
		findings = verdict(subject, unknownType(config), "", "")
	}
	return append(findings, checkCodec(ctx, subject, pipeline, config, env)...)
}

func verdict(subject string, err error, success, fix string) []gateway.Finding {
	if err != nil {
		return []gateway.Finding{gateway.Failed(subject, err, fix)}
	}
	return []gateway.Finding{{Level: gateway.OK, Subject: subject, Message: success}}
}

func checkAWS(ctx context.Context, subject string, config gateway.Sink, env Env) []gateway.Finding {
	awsConfig, err := env.AWS(ctx)
	if err != nil {
		return verdict(subject, err, "", reachAWS)
	}
	var limits producers.Limits
	var success string
	if config.Type == "kinesis" {
		limits, err = kinesis.Check(ctx, awsConfig, config.Stream)
		success = fmt.Sprintf("stream %s takes records of up to %d bytes; open shards: %d", config.Stream, limits.MessageBytes, limits.Shards)
	} else {
		limits, err = sqs.Check(ctx, awsConfig, config.QueueURL)
		success = fmt.Sprintf("queue %s takes messages of up to %d bytes", config.QueueURL, limits.MessageBytes)
	}
	if err == nil {
		err = checkOrder(config, limits)
	}
	findings := verdict(subject, err, success, reachAWS)
	if limits.Shards > config.Lanes {
		fix := fmt.Sprintf("set lanes to %d or more", limits.Shards)
		if config.PartitionBy == gateway.ByPipeline {
			fix = `set partition_by = "key"`
		}
		findings = append(findings, gateway.Finding{
			Level: gateway.Warning, Subject: subject,
			Message: fmt.Sprintf("stream %s has more shards (%d) than the sink has lanes (%d), so some shards get nothing", config.Stream, limits.Shards, config.Lanes),
			Fix:     fix + " (a pipeline that has run then needs `sluice reset`), or use fewer shards",
		})
	}
	if config.Overflow == "" {
		return findings
	}
	bucket, err := overflow.New(awsConfig, config.Overflow)
	if err != nil {
		return append(findings, gateway.Failed(subject, err, reachAWS))
	}
	defer bucket.Close()
	return append(findings, bucket.Check(ctx, subject))
}
