pipeline "shop" {
  source "postgres" {
    url          = "postgres://db/shop"
    snapshot_url = "postgres://replica/shop"
    tables       = ["public.*"]
  }

  snapshot {
    load_limit = 0.25
    pause_when = "select false"
  }

  sink "kinesis" "lake" {
    stream = "changes"
    buffer = "s3://bucket/prefix"
  }

  sink "stdout" "out" {
    buffer       = "held"
    buffer_limit = "2GiB"
  }
}
