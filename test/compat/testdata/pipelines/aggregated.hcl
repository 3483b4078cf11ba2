pipeline "aggregated" {
  source "postgres" {
    url    = "postgres://sluice@localhost/app"
    tables = ["public.orders"]
  }
  sink "kinesis" "rows" {
    stream  = "rows"
    format  = "avro"
    packing = "kpl"
  }
  sink "kinesis" "transactions" {
    stream  = "transactions"
    mode    = "txn_consistent"
    packing = "kpl"
  }
}
