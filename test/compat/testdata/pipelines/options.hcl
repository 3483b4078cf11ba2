pipeline "options" {
  source "postgres" {
    url    = "postgres://sluice@localhost/app"
    tables = ["public.orders"]
  }
  sink "stdout" "flink" {
    format_options {
      local_times = true
    }
  }
  sink "kinesis" "ticdc" {
    stream = "changes"
    format = "canal_json"
    mode   = "ddl_consistent"
    format_options {
      enable_tidb_extension = true
      pad_deletes           = true
      mysql_ddl             = true
      boolean_words         = false
    }
  }
}
