package deploy

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/runtime/pipeline"
	"github.com/sluice/sluice/test/testbed"
)

// TestDeployment follows one deployment from apply to destroy, because each of those takes minutes. Throughout, a call
// that the module's policies do not allow is refused and fails the test.
func TestDeployment(t *testing.T) {
	t.Parallel()
	d := newDeployment(t)
	d.mustChange(t, "apply")
	d.outputs = decode[outputs](t, []byte(run(t, d.terraform(d.dir, "output", "-json", "sluice"))))
	testbed.Eventually(t, "the pipeline to stream", func() bool { return d.status(t).Phase == "streaming" })
	checkTerraformState(t, d)

	rollOutDuringSnapshot(t, d)
	refuseBrokenFile(t, d)
	bufferAnOutage(t, d)
	checkDelivery(t, d)
	verifyStreams(t, d)
	checkMetrics(t, d)
	checkLeastPrivilege(t, d)

	if deletes := d.lambda.invocations(`"action":"delete"`); len(deletes) > 0 {
		t.Errorf("an update ran the teardown: %+v", deletes)
	}
	d.command(t, d.outputs.ResetCommand)
	testbed.Eventually(t, "the pipeline to stream after a reset", func() bool {
		return d.status(t).Phase == "streaming" && d.count(t, "pg_replication_slots where active") == 1
	})

	d.mustChange(t, "destroy")
	if left := d.count(t, "pg_replication_slots") + d.count(t, "pg_publication"); left > 0 {
		t.Errorf("destroy left %d slots and publications", left)
	}
}

func checkTerraformState(t *testing.T, d *deployment) {
	state := readFile(t, d.dir, "terraform.tfstate")
	if strings.Contains(string(state), d.db.Password) || strings.Contains(string(state), redisPassword) {
		t.Error("a password is in Terraform's state")
	}

	// The emulator has no network, so only the order in the state can show that the teardown still has one.
	var outlivesTeardown []string
	for _, resource := range decode[struct {
		Resources []struct {
			Type, Name string
			Instances  []struct{ Dependencies []string }
		}
	}](t, state).Resources {
		if resource.Type == "aws_lambda_invocation" && resource.Name == "teardown" {
			outlivesTeardown = resource.Instances[0].Dependencies
		}
	}
	for _, needed := range []string{
		"aws_iam_role_policy.function", "aws_iam_role_policy.function_network", "aws_memorydb_cluster.this",
		"aws_s3_object.file", "aws_s3_object_copy.rds_ca", "aws_secretsmanager_secret_version.redis", "aws_vpc_endpoint.this",
		"aws_vpc_security_group_egress_rule.database", "aws_vpc_security_group_egress_rule.https", "aws_vpc_security_group_egress_rule.redis",
		"aws_vpc_security_group_ingress_rule.database", "aws_vpc_security_group_ingress_rule.redis",
	} {
		if !slices.Contains(outlivesTeardown, "module.sluice."+needed) {
			t.Errorf("%s can be destroyed before the teardown runs", needed)
		}
	}
}

// rollOutDuringSnapshot holds the third split in its hook until the changed file is live.
func rollOutDuringSnapshot(t *testing.T, d *deployment) {
	gate, err := d.db.DB.BeginTx(t.Context(), nil)
	must(t, err)
	_, err = gate.Exec("select pg_advisory_xact_lock(1)")
	must(t, err)
	d.command(t, d.outputs.SnapshotCommand)
	testbed.Eventually(t, "a split to reach the gate", func() bool { return d.count(t, "pg_locks where locktype = 'advisory' and not granted") > 0 })

	d.edit(t, "concurrency = 1", "concurrency = 2")
	d.mustChange(t, "apply")
	if state := d.status(t).Snapshots[0].State; state != "running" || len(d.ecs.stopped) != 2 {
		t.Fatalf("after the rollout the snapshot is %s, and %d of 2 old streamers have stopped", state, len(d.ecs.stopped))
	}
	must(t, gate.Rollback())
	testbed.Eventually(t, "the snapshot to end", func() bool { return d.status(t).Snapshots[0].State != "running" })
	if snapshot := d.status(t).Snapshots[0]; snapshot.State != "done" {
		t.Fatalf("the snapshot ended as %+v", snapshot)
	}

	// Only the attempt that the old leader abandoned at the gate may fail.
	succeeded, failures := map[string]bool{}, []string{}
	for _, attempt := range d.lambda.invocations(`"attempt"`) {
		if attempt.failed {
			failures = append(failures, attempt.answer)
		} else {
			succeeded[attempt.version] = true
		}
	}
	if len(succeeded) != 2 || succeeded["$LATEST"] || len(failures) > 1 {
		t.Errorf("want splits by two published versions and at most one failure, got %v and %q", succeeded, failures)
	}
	if _, exists := d.object(t, d.ecs.stopped[0].environment["SLUICE_PIPELINE"]); exists {
		t.Error("the old file is still there after the rollout")
	}
}

// refuseBrokenFile also goes back to the file that was live, whose objects are by then marked for deletion.
func refuseBrokenFile(t *testing.T, d *deployment) {
	live := d.ecs.running
	d.edit(t, `name = "schemas"`, `nome = "schemas"`)
	if output, ok := d.change(t, "apply"); ok || !strings.Contains(output, "nome") {
		t.Fatalf("the apply of a broken file did not fail with its cause:\n%s", output)
	}
	if _, exists := d.object(t, d.ecs.tasks[0].environment["SLUICE_PIPELINE"]); !exists || d.ecs.running != live || d.status(t).Leader == "" {
		t.Fatal("a broken file disturbed the running deployment")
	}

	d.edit(t, `nome = "schemas"`, `name = "schemas"`)
	d.mustChange(t, "apply")
	if _, exists := d.object(t, d.ecs.tasks[0].environment["SLUICE_PIPELINE"]); !exists {
		t.Fatal("going back deleted the live file")
	}
	run(t, d.terraform(d.dir, "plan", "-detailed-exitcode")) // fails if it finds anything to change
}

// bufferAnOutage uses each right to the buffer. The delivery that is checked next includes what it held.
func bufferAnOutage(t *testing.T, d *deployment) {
	d.guard.withhold("arn:aws:kinesis:" + testbed.Region + ":" + accountID + ":stream/" + d.outputs.Streams["lake"].Name)
	d.db.Exec(t, "delete from orders where id = 2")
	testbed.Eventually(t, "the sink to stop", func() bool {
		lake := d.status(t).Sinks[0]
		return lake.State == "stopped" && lake.BufferBytes > 0
	})
	d.guard.withhold("")
	testbed.Eventually(t, "the buffer to drain", func() bool { return d.status(t).Sinks[0].State == "ok" })
}

func checkDelivery(t *testing.T, d *deployment) {
	d.db.Exec(t, "delete from orders where id = 1")
	d.db.Exec(t, "alter table orders add column paid boolean") // a second schema version
	d.db.Exec(t, "insert into orders (id, note) values (1000, repeat('x', 2000000))")
	want := sourceRows(t, d.db)

	for sink, replica := range map[string]*replica{
		"stream": newReplica(streamReader(t, d.account, d.outputs.Streams["lake"].Name)),
		"queue":  newReplica(queueReader(t, d.account, d.outputs.Queues["jobs"].URL)),
	} {
		testbed.Eventually(t, "the "+sink+"'s copy to equal the table", func() bool {
			replica.consume(t, d.account)
			return maps.Equal(replica.rows(), want)
		})
		for total := 1; total <= d.updates; total++ {
			if !replica.updates[total] {
				t.Errorf("the %s lacks update %d of %d", sink, total, d.updates)
			}
		}
		if last := replica.latest[rowCount]; last.Op != "r" || last.After.Email == "" || strings.Contains(last.After.Email, "@") {
			t.Errorf("the %s's last row is not a masked snapshot row: %+v", sink, last)
		}
	}
	avro, records := streamReader(t, d.account, d.outputs.Streams["typed"].Name), ""
	testbed.Eventually(t, "the large row to reach the avro sink", func() bool {
		records += string(slices.Concat(avro()...))
		return strings.Contains(records, `"kind":"overflow"`)
	})
}

// verifyStreams has the function read each stream back, with its large row and its schemas.
func verifyStreams(t *testing.T, d *deployment) {
	for _, sink := range []string{"lake", "typed"} {
		answer := d.command(t, strings.Replace(d.outputs.VerifyCommand, "{}", `{"sink":"`+sink+`"}`, 1))
		found := decode[pipeline.Verification](t, answer)
		if found.Faults() > 0 || !found.Tables[0].Whole || found.Tables[0].Rows != int64(d.count(t, "orders")) {
			t.Errorf("verify answered %s", answer)
		}
	}
}

// checkMetrics finds, for each filter that feeds an alarm, a line of the streamer's with a number in that field.
func checkMetrics(t *testing.T, d *deployment) {
	filters := call[struct {
		MetricFilters []struct{ FilterPattern string }
	}](t, d.account, "logs", "DescribeMetricFilters", fields{"logGroupName": "/sluice/sluice-shop"}).MetricFilters
	if len(filters) != 7 {
		t.Errorf("want 7 metric filters, got %v", filters)
	}
	for _, filter := range filters {
		field := regexp.MustCompile(`^\{ \$\.(\w+) >= 0 \}$`).FindStringSubmatch(filter.FilterPattern)[1]
		testbed.Eventually(t, "a streamer to log "+field, func() bool {
			for line := range strings.Lines(d.log()) {
				if strings.HasSuffix(line, "\n") {
					if _, isNumber := decode[fields](t, []byte(line))[field].(float64); isNumber {
						return true
					}
				}
			}
			return false
		})
	}
}

// checkLeastPrivilege also shows that the test has made every kind of call that the policies are meant for.
func checkLeastPrivilege(t *testing.T, d *deployment) {
	// Lambda itself logs and joins the VPC, and the emulator never leaves a schema version pending.
	excused := regexp.MustCompile(`^(logs:|ec2:|glue:GetSchemaVersion$)`)
	for _, role := range []string{"streamer", "function"} {
		if unused := slices.DeleteFunc(d.guard.unused(t, d.outputs.RoleARNs[role]), excused.MatchString); len(unused) > 0 {
			t.Errorf("the %s role allows %v, which the product never called", role, unused)
		}
	}
}
