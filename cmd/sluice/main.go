// Command sluice streams row changes from Postgres and MySQL to Kinesis and SQS.
//
// Each command reads its flags and makes one call down. Data goes to stdout and
// all else to stderr. It exits with 0 on success, 1 on failure, and 2 on bad usage or a bad file.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/store/redis"
)

func main() {
	steerHeap()
	goredis.SetLogger(redis.DebugLog{})
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	stopProfile := startProfile()
	status := make(chan int)
	go func() { status <- newApp(os.Stdin, os.Stdout, os.Stderr).execute(ctx, os.Args[1:]) }()
	for {
		select {
		case code := <-status:
			cancel()
			stopProfile()
			os.Exit(code)
		case <-signals:
			if ctx.Err() != nil {
				fmt.Fprintln(os.Stderr, "sluice: stopping at once on a second signal; the next run resends what followed the last checkpoint")
				os.Exit(exitFailure)
			}
			cancel()
		}
	}
}
