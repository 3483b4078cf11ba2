package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const versionSymbol = "github.com/sluice/sluice/internal/version.Build"

var (
	allTargets = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}
	// A version is also an image tag, a part of file names and a linker argument.
	validVersion = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)
)

// manifest says what the last build made. The folder may hold older files too.
type manifest struct {
	Version string `json:"version"`
	// Architectures are those with an image and a function.
	Architectures []string `json:"architectures"`
}

const manifestFile = "manifest.json"

func functionFile(version, arch string) string {
	return fmt.Sprintf("sluice-function_%s_%s.zip", version, arch)
}

func imageFile(version, arch string) string {
	return fmt.Sprintf("sluice-image_%s_%s.tar", version, arch)
}

type builder struct {
	root, dir string
	version   string
	trimPath  bool

	checksums strings.Builder
}

func (b *builder) build(ctx context.Context, targets []string) error {
	for _, target := range targets {
		if !slices.Contains(allTargets, target) {
			return fmt.Errorf("unknown target %q: choose from %s", target, strings.Join(allTargets, ", "))
		}
	}
	if b.version == "" {
		b.version = describe(ctx, b.root)
	}
	b.version = strings.TrimPrefix(b.version, "v")
	if !validVersion.MatchString(b.version) {
		return fmt.Errorf("version %q must be letters, digits, dots, hyphens and underscores", b.version)
	}
	if err := os.MkdirAll(b.dir, 0o755); err != nil {
		return err
	}
	// Until this build is whole, publish must find nothing.
	if err := os.RemoveAll(filepath.Join(b.dir, manifestFile)); err != nil {
		return err
	}

	built := manifest{Version: b.version}
	for _, target := range targets {
		goos, arch, _ := strings.Cut(target, "/")
		if err := b.buildTarget(ctx, goos, arch); err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
		if goos == "linux" {
			built.Architectures = append(built.Architectures, arch)
		}
	}
	if err := os.WriteFile(filepath.Join(b.dir, "SHA256SUMS"), []byte(b.checksums.String()), 0o644); err != nil {
		return err
	}
	text, err := json.Marshal(built)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.dir, manifestFile), text, 0o644)
}

// describe names the checkout, which may also be an export without history.
func describe(ctx context.Context, root string) string {
	out, err := exec.CommandContext(ctx, "git", "-C", root, "describe", "--tags", "--always", "--dirty").Output()
	if err != nil {
		return "devel"
	}
	return strings.TrimSpace(string(out))
}

func (b *builder) buildTarget(ctx context.Context, goos, arch string) error {
	license, err := os.ReadFile(filepath.Join(b.root, "LICENSE"))
	if err != nil {
		return err
	}
	sluice, err := b.compile(ctx, "./cmd/sluice", goos, arch)
	if err != nil {
		return err
	}
	archive, err := tarGz(entry{name: "sluice", mode: 0o755, data: sluice}, entry{name: "LICENSE", mode: 0o644, data: license})
	if err != nil {
		return err
	}
	if err := b.write(fmt.Sprintf("sluice_%s_%s_%s.tar.gz", b.version, goos, arch), archive); err != nil || goos != "linux" {
		return err
	}

	image, err := imageTar(sluice, license, b.version, arch)
	if err != nil {
		return err
	}
	if err := b.write(imageFile(b.version, arch), image); err != nil {
		return err
	}

	bootstrap, err := b.compile(ctx, "./lambda", goos, arch)
	if err != nil {
		return err
	}
	function, err := functionZip(bootstrap)
	if err != nil {
		return err
	}
	return b.write(functionFile(b.version, arch), function)
}

// compile returns a static binary.
func (b *builder) compile(ctx context.Context, pkg, goos, arch string) ([]byte, error) {
	tmp, err := os.MkdirTemp("", "sluice-dist-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(tmp) }()
	out := filepath.Join(tmp, "binary")
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath="+strconv.FormatBool(b.trimPath), "-buildvcs=false",
		"-tags", "lambda.norpc", // as in the Makefile
		"-ldflags", "-s -w -X "+versionSymbol+"="+b.version, "-o", out, pkg)
	cmd.Dir = b.root
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+arch) //nolint:forbidigo // this is a main package
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("go build %s: %w", pkg, err)
	}
	return os.ReadFile(out)
}

func (b *builder) write(name string, data []byte) error {
	path := filepath.Join(b.dir, name)
	if err := os.WriteFile(path, data, 0o644); err != nil {
		return err
	}
	b.checksums.WriteString(checksum(data) + "  " + name + "\n")
	fmt.Println(path)
	return nil
}
