pipeline "compressed" {
  source "postgres" {
    url    = "postgres://sluice@localhost/app"
    tables = ["public.orders"]
  }
  sink "kinesis" "small" {
    stream      = "changes"
    packing     = "batch"
    compression = "zstd"
  }
  sink "file" "archive" {
    path        = "changes.gz64"
    packing     = "batch"
    compression = "gzip"
  }
  sink "stdout" "plain" {
    compression = "none"
  }
}
