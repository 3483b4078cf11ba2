package testbed

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

var mainPackages = map[string]string{"sluice": "./cmd/sluice", "bootstrap": "./lambda"}

// Binary returns the path of "sluice", of "bootstrap", or of a main package named like "./test/demo", built from the
// checkout without the race detector. If SLUICE_TEST_BIN names a folder, the first two are taken from there.
//
// Go's test cache does not know that a test depends on these sources, so run such tests with -count=1.
func Binary(t TB, name string) string {
	t.Helper()
	pkg, product := mainPackages[name]
	if dir := os.Getenv("SLUICE_TEST_BIN"); dir != "" && product {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(Root(t), dir)
		}
		_, err := os.Stat(filepath.Join(dir, name))
		must(t, err, "look in SLUICE_TEST_BIN")
		return filepath.Join(dir, name)
	}
	if !product {
		if pkg = name; !strings.HasPrefix(pkg, "./") {
			t.Fatalf("testbed: unknown binary %q: choose sluice, bootstrap or a package's ./path", name)
		}
	}
	return share(t, "the binary "+name, func(t TB) string { return build(t, pkg, filepath.Base(name)) })
}

// build keeps the result in the cache, where the next test process finds it up to date and need not link it.
func build(t TB, pkg, name string) string {
	t.Helper()
	key := fmt.Sprintf("bin-%08x", crc32.ChecksumIEEE([]byte(filepath.Join(Root(t), pkg))))
	defer lockCache(t, key)()
	built := filepath.Join(ToolsDir(), "cache", key, name)
	cmd := exec.Command("go", "build", "-race=false", "-buildvcs=false", "-tags", "lambda.norpc", "-o", built, pkg)
	// As in a release, which also lets the two share compiled packages.
	cmd.Dir, cmd.Env = Root(t), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("go build %s: %v\n%s", pkg, err, out)
	}
	// This process gets its own, which a later build cannot swap in the middle of a test.
	own := filepath.Join(TempDir(t), name)
	if os.Link(built, own) != nil {
		// A file that this process wrote could be open in a child being forked, and then cannot be run.
		must(t, exec.Command("cp", built, own).Run(), "copy "+name)
	}
	return own
}

// WantPruned fails unless the linker has dropped the unused methods of a build of sluice or bootstrap.
// It looks for functions' names, which even a stripped program keeps for its stack traces.
func WantPruned(t TB, name string, program []byte) {
	t.Helper()
	const used, unused = "service/s3.(*Client).PutObject\x00", "service/s3.(*Client).PutBucketWebsite\x00"
	if !bytes.Contains(program, []byte(used)) {
		t.Fatalf("%s lacks %q, so this check needs another pair of methods", name, used)
	}
	if bytes.Contains(program, []byte(unused)) {
		t.Fatalf("%s has methods that nothing calls, because some code in it finds methods by name, as text/template and net/rpc do.\n"+
			"To find that code, build with -ldflags=-dumpdep and search the output for ReflectMethod.", name)
	}
}
