package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/runtime/pipeline"
)

func (a *app) adoptCommand() *cobra.Command {
	var options pipeline.AdoptOptions
	var yes bool
	cmd := &cobra.Command{
		Use:   "adopt [FILE]",
		Short: "Start where another tool stopped, without a snapshot",
		Long: `Make the next streamer start where another tool stopped, without a gap and without a first snapshot. Stop that tool first.

On Postgres, take over the slot and the publication that the file names. That also brings back Sluice's own slot after pg_upgrade.
On MySQL and MariaDB, start after the transactions in --gtid.`,
		Example:           "  sluice adopt shop.hcl\n  sluice adopt shop.hcl --gtid 3e11fa47-71ca-11e1-9e33-c80aa9429562:1-500 --yes",
		Args:              oneFile,
		ValidArgsFunction: completeFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			return a.withPipeline(ctx, args, func(t target) error {
				trial := options
				trial.DryRun = true
				plan, err := t.Adopt(ctx, trial)
				if err != nil {
					return t.withFix(err)
				}
				a.note("%s", describeAdoption(t, plan))
				if !yes {
					if err := a.confirm(ctx, "adopted"); err != nil {
						return err
					}
				}
				adopted, err := t.Adopt(ctx, options)
				if err == nil {
					a.stdout.printf("Pipeline %q has adopted %s. Next: sluice run %s\n", t.config.Name, adopted.From, shellWord(t.file))
				}
				return t.withFix(err)
			})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().StringVar(&options.GTID, "gtid", "", "on MySQL and MariaDB, the `SET` of all transactions that the other tool has read")
	cmd.Flags().BoolVar(&options.Force, "force", false, "also take a slot of another Sluice state, for when that state is lost")
	replacesFlag(cmd, &options.Replaces)
	completeFlag(cmd, "gtid")
	return cmd
}

func describeAdoption(t target, plan pipeline.Adoption) string {
	text := fmt.Sprintf("Pipeline %q will start from %s, on %s:\n  - no snapshot is taken of %s\n",
		t.config.Name, plan.From, serverOf(t.config.Source.URL), plural(len(plan.Tables), "table"))
	for _, line := range slices.Concat(plan.Alterations, plan.Warnings) {
		text += "  - " + oneLine(line) + "\n"
	}
	switch {
	case plan.Upgraded:
		return text + "That is its own slot, which an upgrade has carried over. Positions start a new generation."
	case t.config.Source.Type == "postgres":
		text += "  - the slot becomes Sluice's, and `sluice teardown` drops it; the other tool must not read it again\n"
	}
	return text + "Sinks get only the changes after that position. To send them the rows too, run `sluice snapshot` later."
}
