// Command apicheck lists the changes of exported Go that would break a program written against an older copy of the module.
//
//	apicheck OLD_FOLDER NEW_FOLDER
//
// It is a module of its own, so that programs that import Sluice do not depend on apidiff.
package main

import (
	"errors"
	"fmt"
	"go/types"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(folders []string) error {
	if len(folders) != 2 {
		return errors.New("usage: apicheck OLD_FOLDER NEW_FOLDER")
	}
	released, err := load(folders[0])
	if err != nil {
		return err
	}
	current, err := load(folders[1])
	if err != nil {
		return err
	}
	var breaks []error
	for _, path := range slices.Sorted(maps.Keys(released)) {
		if current[path] == nil {
			breaks = append(breaks, fmt.Errorf("%s: the package is gone", path))
			continue
		}
		for _, change := range apidiff.Changes(released[path], current[path]).Changes {
			if !change.Compatible && !onlyInternalTypesDiffer(change.Message) {
				breaks = append(breaks, fmt.Errorf("%s: %s", path, change.Message))
			}
		}
	}
	return errors.Join(breaks...)
}

// load returns the packages that another module can import, by path.
func load(folder string) (map[string]*types.Package, error) {
	all, err := packages.Load(&packages.Config{Dir: folder, Mode: packages.NeedName | packages.NeedFiles}, "./...")
	if err != nil {
		return nil, fmt.Errorf("list the packages in %s: %w", folder, err)
	}
	var paths []string
	for _, p := range all {
		if p.Name != "main" && len(p.GoFiles) > 0 && !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			paths = append(paths, p.PkgPath)
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no package to import", folder)
	}
	public, err := packages.Load(&packages.Config{Dir: folder, Mode: packages.NeedName | packages.NeedTypes}, paths...)
	if err != nil {
		return nil, fmt.Errorf("load the packages in %s: %w", folder, err)
	}
	if packages.PrintErrors(public) > 0 {
		return nil, fmt.Errorf("the packages in %s do not compile", folder)
	}
	byPath := map[string]*types.Package{}
	for _, p := range public {
		byPath[p.PkgPath] = p.Types
	}
	return byPath, nil
}

var (
	signatureChange = regexp.MustCompile(`^\w+: changed from (func\(.*) to (func\(.*)$`)
	internalType    = regexp.MustCompile(`\*?[\w./-]+/internal(/[\w/-]+)?\.\w+`)
)

// onlyInternalTypesDiffer reports whether a function merely takes other internal types than it did.
// No other module can name those, so they may move.
func onlyInternalTypesDiffer(message string) bool {
	signatures := signatureChange.FindStringSubmatch(message)
	if signatures == nil || !internalType.MatchString(signatures[1]) {
		return false
	}
	return internalType.ReplaceAllString(signatures[1], "_") == internalType.ReplaceAllString(signatures[2], "_")
}
