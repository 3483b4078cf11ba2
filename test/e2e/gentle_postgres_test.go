package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestAFrozenStreamerHoldsUpNoALTER(t *testing.T) {
	s := postgresStory(t, rig.Config{}, "create table t (id int primary key, v text)", "insert into t values (1, 'a')")
	s.start()
	s.streamer.WaitForOutput(t, "snapshot done")
	s.Run(0, "snapshot", "--table", "public.t", "--where", "pg_sleep(600) is null")
	await(t, s.streamer, "the read", func() bool {
		return testbed.Value[bool](t, s.DB.Admin,
			"select count(*) > 0 from pg_stat_activity where usename = $1 and wait_event = 'PgSleep' and query like '%600%'", s.DB.User)
	})
	s.streamer.Signal(syscall.SIGSTOP)
	defer s.streamer.Kill()
	s.exec("begin; set local lock_timeout = '2s'; alter table t add c text; commit")
}

func TestWritesWorkAgainAfterAKeyIsDroppedWhileTheStreamerIsStuck(t *testing.T) {
	t.Parallel()
	for _, trouble := range []string{"sink", "state"} {
		t.Run(trouble, func(t *testing.T) {
			redis := testbed.StartRedis(t)
			s := postgresStory(t, rig.Config{RedisURL: redis.URL, Sinks: []rig.Sink{{Type: "kinesis"}}},
				"create table t (id int primary key, v text)")
			s.start()
			s.streamer.WaitForOutput(t, "snapshot done")
			defer s.streamer.Kill()
			if trouble == "sink" {
				s.Cloud.SetFaults(fakeaws.Faults{Throttle: 1})
				s.exec(fill(testbed.Postgres, "t", 2000, "repeat('x', 100000)")...)
				await(t, s.streamer, "the log to back up", func() bool {
					return s.Cloud.Injected()[fakeaws.Throttle] > 20 && testbed.Value[bool](t, s.DB.Admin,
						"select count(*) > 0 from pg_stat_activity where usename = $1 and wait_event ~* 'WalSenderWriteData'", s.DB.User)
				})
			} else {
				redis.Kill()
				await(t, s.streamer, "the term to end", func() bool {
					return testbed.Value[bool](t, s.DB.Admin, "select count(*) = 0 from pg_stat_replication where usename = $1", s.DB.User)
				})
			}
			s.exec("alter table t drop constraint t_pkey")
			began := time.Now()
			await(t, s.streamer, "UPDATE to work", func() bool {
				_, err := s.DB.DB.ExecContext(t.Context(), "update t set v = 'b' where id = 1")
				return err == nil
			})
			if t.Logf("UPDATE failed for %v", time.Since(began)); time.Since(began) > 10*time.Second {
				t.Error("that is too long")
			}
		})
	}
}
