pipeline "shop" {
  source "postgres" {
    url    = "postgresql://me:secret@db/shop"
    tables = ["public.*"]
  }

  sink "kinesis" "lake" { stream = "changes" }
  sink "sqs" "jobs" { queue_url = "https://sqs.eu-west-1.amazonaws.com/123456789012/jobs.fifo" }
  sink "file" "journal" { path = "changes.jsonl" }
  sink "kinesis" "transactions" {
    stream = "transactions"
    mode   = "TXN-Consistent"
  }
}
