locals {
  tables = [for name in local.names : "public.${name}"]
  names  = ["orders", "café"]
}

pipeline "shop-eu" {
  semantics           = "exactly_once"
  on_position_lost    = "snapshot"
  lease_time          = "3s"
  settle_time         = 0.25
  checkpoint_interval = "500ms"
  catalog_interval    = 60

  source "postgres" {
    url             = "postgres://db:5432/shop"
    snapshot_url    = "postgres://replica:5432/shop"
    user            = "sluice"
    password        = env("TEST_PASSWORD", "p@ss")
    tables          = concat(local.tables, ["billing.*"])
    exclude_tables  = ["billing.tmp_*"]
    publication     = "By The DBA"
    unchanged_toast = "placeholder"
  }

  table "public.café" {
    columns         = ["id", "email", "prénom"]
    exclude_columns = ["card"]
    mask            = { email = "hash", "prénom" = "redact" }
    mask_key        = "k"
  }

  snapshot {
    initial         = false
    split_rows      = 1000
    concurrency     = 8
    rows_per_second = 20000
    load_limit      = 0.25
    pause_when      = "select false"
    function        = "arn:aws:lambda:eu-west-1:123456789012:function:shop:7"
    attempt_timeout = "1m30s"
    max_attempts    = 3
    on_stale        = "snapshot"

    hook "pre_high_watermark" {
      table = "public.orders"
      split = 0
      sql   = <<-SQL
        select 1;
        select 2
      SQL
    }
  }

  state "redis" {
    url      = "rediss://cache:6379/2"
    user     = "u"
    password = "r"
  }

  sink "kinesis" "lake" {
    stream       = "changes"
    mode         = "txn_consistent"
    format       = "canal_json"
    partition_by = "table"
    lanes        = 16
    overflow     = "s3://bucket/prefix"
    buffer       = "s3://bucket/held"
    buffer_limit = "2GB"
  }

  sink "sqs" "jobs" {
    queue_url = "https://sqs.eu-west-1.amazonaws.com/123456789012/jobs"
    ordered   = false
    packing   = "batch"
    tables    = ["public.orders"]
    ops       = ["c", "d"]
    overflow  = ""
  }

  sink "file" "journée" {
    path   = "données/changes.avro"
    format = "avro"
    registry "confluent" {
      url      = "https://registry:8081"
      user     = "key"
      password = "c"
    }
  }
}
