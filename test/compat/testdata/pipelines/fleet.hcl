pipeline "shop" {
  name = "shop-7"

  source "postgres" {
    url    = "postgres://db/shop"
    tables = ["public.*"]
  }

  sink "kinesis" "lake" {
    stream           = "changes"
    snapshot_markers = true
  }
}
