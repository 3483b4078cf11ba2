package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/version"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Name this build",
		Example:           "  sluice version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		Run:               func(*cobra.Command, []string) { a.stdout.printf("%s", versionLine()) },
	}
}

func versionLine() string { return "sluice " + version.String() + "\n" }

// shortVersion turns cobra's answer to --version into versionLine. A cobra template would do that too,
// but text/template finds methods by name, so the linker would keep them all: see test/binaries.
type shortVersion struct{ io.Writer }

func (w shortVersion) Write(text []byte) (int, error) {
	if string(text) != "sluice version "+version.String()+"\n" {
		return w.Writer.Write(text)
	}
	if _, err := io.WriteString(w.Writer, versionLine()); err != nil {
		return 0, err
	}
	return len(text), nil
}

// helpCommand replaces cobra's, which has no example and exits with 0 for an unknown command.
func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND]",
		Short:   "Show a command's help",
		Example: "  sluice help run",
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			for _, command := range cmd.Root().Commands() {
				if len(args) == 0 && command.IsAvailableCommand() {
					names = append(names, command.Name())
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			command, _, err := cmd.Root().Find(args)
			if err != nil {
				return usageError{err}
			}
			command.InitDefaultHelpFlag()
			command.InitDefaultVersionFlag()
			return command.Help()
		},
	}
}

func (a *app) completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish|powershell",
		Short: "Print a shell's completion script",
		Long:  "Print a shell's completion script. Bash's needs the package bash-completion.",
		Example: `  source <(sluice completion bash)
  sluice completion zsh > "${fpath[1]}/_sluice"
  sluice completion fish > ~/.config/fish/completions/sluice.fish`,
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      cobra.MatchAll(arguments(1, 1, "one shell: bash, zsh, fish or powershell"), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch args[0] {
			case "bash":
				return cmd.Root().GenBashCompletionV2(a.stdout, true)
			case "zsh":
				return cmd.Root().GenZshCompletion(a.stdout)
			case "fish":
				return cmd.Root().GenFishCompletion(a.stdout, true)
			}
			return cmd.Root().GenPowerShellCompletionWithDesc(a.stdout)
		},
	}
}

func completeFile(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return []string{"hcl", "json"}, cobra.ShellCompDirectiveFilterFileExt
}

// completeFlag offers a flag's values, and no file names.
func completeFlag(cmd *cobra.Command, name string, values ...string) {
	if err := cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)); err != nil {
		panic(err) // there is no such flag
	}
}
