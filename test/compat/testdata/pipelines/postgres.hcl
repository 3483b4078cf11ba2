locals {
  names = ["orders", "café"]
}

pipeline "shop-eu" {
  semantics           = "exactly_once"
  on_position_lost    = "snapshot"
  lease_time          = "3s"
  settle_time         = 0.25
  checkpoint_interval = "700ms"
  catalog_interval    = 61

  locals {
    tables = [for name in local.names : "public.${name}"]
  }

  source "postgres" {
    url             = "postgres://db:5432/shop"
    user            = "sluice"
    password        = "p@ss"
    ca_file         = env("COMPAT_CA_FILE")
    tables          = concat(local.tables, ["billing.*", "\"a.b\".c"])
    exclude_tables  = ["billing.tmp_*"]
    slot            = "own_slot"
    publication     = "By The DBA"
    unchanged_toast = "placeholder"
  }

  table "public.café" {
    exclude_columns = ["card"]
    mask            = { email = "hash", phone = "redact" }
    mask_key        = "k"
  }

  snapshot {
    initial         = false
    split_rows      = 1001
    concurrency     = 9
    rows_per_second = 20000
    function        = "arn:aws:lambda:eu-west-1:123456789012:function:shop:7"
    attempt_timeout = "1m31s"
    max_attempts    = 7

    hook "pre_low_watermark" {
      table = "public.orders"
      split = 2
      sql   = "select 1"
    }
    hook "post_low_watermark" { sql = "select 2" }
    hook "pre_high_watermark" { sql = "select 3" }
    hook "post_high_watermark" { sql = "select 4" }
  }

  state "redis" {
    url      = "rediss://cache:6379/2"
    user     = "u"
    password = "r"
    ca_file  = env("COMPAT_CA_FILE")
  }

  sink "kinesis" "lake" {
    stream       = "changes"
    mode         = "txn_consistent"
    format       = "canal_json"
    packing      = "batch"
    partition_by = "table"
    lanes        = 17
    tables       = ["public.orders"]
    ops          = ["r", "c", "u", "d", "t"]
    overflow     = "s3://bucket/lake"
  }

  sink "sqs" "jobs" {
    queue_url    = "https://sqs.eu-west-1.amazonaws.com/123456789012/jobs"
    ordered      = false
    mode         = "low_latency"
    format       = "open_protocol"
    packing      = "none"
    partition_by = "key"
    lanes        = 5
    tables       = ["billing.*"]
    ops          = ["d"]
    overflow     = "s3://bucket/jobs"
  }

  sink "file" "journal" {
    path         = "out/changes"
    mode         = "ddl_consistent"
    format       = "canal"
    packing      = "batch"
    partition_by = "pipeline"
    lanes        = 1
    tables       = ["public.*"]
    ops          = ["c"]
  }

  sink "stdout" "out" {
    mode         = "low_latency"
    format       = "json"
    packing      = "none"
    partition_by = "key"
    lanes        = 1
    tables       = ["public.*"]
    ops          = ["u"]
  }
}
