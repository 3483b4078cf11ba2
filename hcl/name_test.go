package hcl_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/hcl"
)

func fleetFile(label, name string) string {
	return `pipeline "` + label + `" {
  ` + name + `
  source "postgres" {
    url    = "postgres://db/shop"
    tables = ["public.*"]
  }
  sink "stdout" "out" {}
}`
}

const fleetName = `name = "shop-${env("SHARD")}"`

func TestTheNameReplacesTheLabel(t *testing.T) {
	dir, hashes := t.TempDir(), map[string]bool{}
	for _, shard := range []string{"1", "2"} {
		t.Setenv("SHARD", shard)
		p := load(t, dir, fleetFile("Fleet", fleetName))
		again := must(p.Source.Refresh(t.Context()))
		if want := "sluice_shop_" + shard; p.Name != "shop-"+shard || p.Source.Slot != want || p.Source.Publication != want || again.Slot != want {
			t.Errorf("shard %s has name %s, slot %s then %s, and publication %s", shard, p.Name, p.Source.Slot, again.Slot, p.Source.Publication)
		}
		hashes[p.Hash] = true
	}
	if len(hashes) != 2 {
		t.Error("one shard's function would take another's orders")
	}
	if p := load(t, dir, fleetFile("shop", `name = env("NO_SUCH_NAME", "")`)); p.Name != "shop" {
		t.Errorf("without a name the pipeline is %q", p.Name)
	}
}

func TestAWrongNameIsRefusedWithoutItsValue(t *testing.T) {
	path := write(t, t.TempDir(), "p.hcl", fleetFile("Fleet", fleetName))
	if unknown, err := hcl.Validate(t.Context(), path); err != nil || len(unknown) != 1 {
		t.Errorf("without its variable, the file lacks %q: %v", unknown, err)
	}
	if _, err := hcl.Load(t.Context(), path); err == nil || !strings.Contains(err.Error(), "SHARD") {
		t.Errorf("without its variable, the file loads with %v", err)
	}
	for shard, want := range map[string]string{
		"../hush":                  "Invalid pipeline name",
		strings.Repeat("hush", 25): "Invalid pipeline name",
		"Xhush":                    "cannot be a slot's name",
	} {
		t.Setenv("SHARD", shard)
		_, err := hcl.Load(t.Context(), path)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), fleetName) || strings.Contains(err.Error(), "hush") {
			t.Errorf("shard %s gives %v", shard, err)
		}
	}
}
