// Command goapi checks that programs which import Isoline's released Go packages still
// compile. It compares the packages outside internal/ with a baseline, using apidiff.
//
//	goapi [-write] BASELINE
//
// It is run from the root of the module.
package main

import (
	"errors"
	"flag"
	"fmt"
	"go/types"
	"log"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	write := flag.Bool("write", false, "record the packages as the new baseline")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() != 1 {
		log.Fatal("usage: goapi [-write] BASELINE")
	}
	if err := run(flag.Arg(0), *write); err != nil {
		log.Fatal(err)
	}
}

func run(baseline string, write bool) error {
	current, err := loadPublic()
	if err != nil {
		return err
	}
	if write {
		return writeBaseline(baseline, current)
	}
	released, err := readBaseline(baseline)
	if err != nil {
		return fmt.Errorf("read the baseline: %w", err)
	}
	if changes := breakingChanges(released, current); len(changes) > 0 {
		return fmt.Errorf("these changes break importers of the released packages:\n  %s", strings.Join(changes, "\n  "))
	}
	return nil
}

// loadPublic returns the packages that other modules can import.
func loadPublic() (public []*types.Package, err error) {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes}, "./...")
	if err != nil {
		return nil, err
	}
	if packages.PrintErrors(loaded) > 0 {
		return nil, errors.New("the packages do not compile")
	}
	for _, p := range loaded {
		if p.Name != "main" && p.Types.Scope().Len() > 0 && !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			public = append(public, p.Types)
		}
	}
	return public, nil
}
