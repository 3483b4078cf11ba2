package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/serverurl"
	"github.com/sluice/sluice/internal/store"
	"github.com/sluice/sluice/runtime/pipeline"
)

// destruction is a command that drops things, and so says which and asks first.
type destruction struct {
	plan func(config *gateway.Pipeline, force bool, buffers string) string
	do   func(ctx context.Context, t target, force bool) error
}

func (a *app) resetCommand() *cobra.Command {
	return a.destructive(&cobra.Command{
		Use:   "reset [FILE]",
		Short: "Start over from a new snapshot",
		Long: `Drop the slot and forget the position, so that the streamer starts over from a new snapshot.
Use it after the position was lost, and to change a sink's lanes or partition_by.`,
		Example: "  sluice reset shop.hcl\n  sluice reset shop.hcl --yes",
	}, destruction{
		plan: func(config *gateway.Pipeline, force bool, buffers string) string {
			return fmt.Sprintf("Resetting pipeline %q drops:\n", config.Name) + slotLine(config, force) +
				"  - the position and the snapshots' progress, " + stateOf(config) + "\n" + buffers +
				"A streamer then starts over. Deletes that it has not sent by now are not recovered."
		},
		do: func(ctx context.Context, t target, force bool) error {
			if err := t.Reset(ctx, pipeline.ResetOptions{Force: force}); err != nil {
				return err
			}
			a.stdout.printf("Pipeline %q was reset. A running streamer starts over by itself; to start one: sluice run %s\n", t.config.Name, shellWord(t.file))
			return nil
		},
	})
}

func (a *app) teardownCommand() *cobra.Command {
	return a.destructive(&cobra.Command{
		Use:     "teardown [FILE]",
		Short:   "Drop the slot, the publication and the state",
		Long:    "Stop a running streamer, and drop the slot, the publication that Sluice created, and the state. Tables and sinks are left alone.",
		Example: "  sluice teardown shop.hcl\n  sluice teardown shop.hcl --yes",
	}, destruction{
		plan: func(config *gateway.Pipeline, force bool, buffers string) string {
			plan := fmt.Sprintf("Tearing down pipeline %q stops its streamer and drops:\n", config.Name) + slotLine(config, force)
			if config.Source.Type == "postgres" {
				plan += fmt.Sprintf("  - publication %s, if Sluice created it\n", config.Source.Publication)
			}
			return plan + "  - its state, " + stateOf(config) + "\n" + buffers + "Changes that it has not sent by now will not be sent."
		},
		do: func(ctx context.Context, t target, force bool) error {
			if err := t.Teardown(ctx, pipeline.TeardownOptions{Force: force}); err != nil {
				return err
			}
			a.stdout.printf("Pipeline %q was torn down.\n", t.config.Name)
			return nil
		},
	})
}

func (a *app) destructive(cmd *cobra.Command, d destruction) *cobra.Command {
	var yes, force bool
	cmd.Args, cmd.ValidArgsFunction = oneFile, completeFile
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&force, "force", false, "also drop a slot that this state did not create, which may be another deployment's")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withPipeline(cmd.Context(), args, func(t target) error {
			a.note("%s", d.plan(t.config, force, bufferLines(cmd.Context(), t)))
			if !yes {
				if err := a.confirm(cmd.Context()); err != nil {
					return err
				}
			}
			return t.withFix(d.do(cmd.Context(), t, force))
		})
	}
	return cmd
}

func (a *app) confirm(ctx context.Context) error {
	if !a.interactive {
		return usagef("nothing was dropped, since there is no terminal to ask on: add --yes")
	}
	a.stderr.printf("%s ", a.stderr.paint(bold, "Go ahead? [y/N]"))
	answers := make(chan string, 1)
	// A read of a terminal cannot be interrupted. After a signal, this one ends with the process.
	go func() {
		answer, _ := bufio.NewReader(a.stdin).ReadString('\n') // no answer is a no
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
		a.stderr.printf("\n")
	}
	return errors.New("not confirmed, so nothing was dropped")
}

func slotLine(config *gateway.Pipeline, force bool) string {
	if config.Source.Type != "postgres" {
		return ""
	}
	line := fmt.Sprintf("  - replication slot %s on %s", config.Source.Slot, serverOf(config.Source.URL))
	if force {
		line += ", even if another deployment created it"
	}
	return line + "\n"
}

func bufferLines(ctx context.Context, t target) (lines string) {
	sinks, err := t.Sinks(ctx)
	// A state that cannot be read is one reason to reset.
	if err != nil && slices.ContainsFunc(t.config.Sinks, func(s gateway.Sink) bool { return s.Buffer != "" }) {
		return "  - whatever the sinks' buffers hold\n"
	}
	for _, sink := range sinks {
		if sink.BufferBytes > 0 {
			lines += fmt.Sprintf("  - %s that sink %s has not been sent, in its buffer\n", byteSize(sink.BufferBytes), sink.Name)
		}
	}
	return lines
}

func stateOf(config *gateway.Pipeline) string {
	if kind, err := store.Table.Find(config.State.Type); err == nil && kind.Shared {
		return "in " + kind.Title + " at " + serverOf(config.State.URL)
	}
	return "in " + config.State.Dir
}

// serverOf returns the host and database of a URL that hcl has accepted.
func serverOf(url string) string {
	parsed, err := serverurl.Parse(url)
	if err != nil {
		return "the url's server"
	}
	return parsed.Server()
}
