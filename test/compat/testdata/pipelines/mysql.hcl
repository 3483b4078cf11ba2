pipeline "shop" {
  semantics        = "at_least_once"
  on_position_lost = "fail"

  source "mysql" {
    url            = "mysql://db:3306/shop"
    user           = "sluice"
    password       = "p@ss"
    ca_file        = env("COMPAT_CA_FILE")
    tables         = ["shop.*"]
    exclude_tables = ["shop.tmp"]
    server_id      = 4000000000
  }

  snapshot {
    initial = true
  }

  state "local" {
    dir = "kept"
  }

  sink "kinesis" "glue" {
    stream = "arn:aws:kinesis:eu-west-1:123456789012:stream/changes"
    format = "avro"
    registry "glue" {
      name = "events"
    }
  }

  sink "sqs" "confluent" {
    queue_url = "https://sqs.eu-west-1.amazonaws.com/123456789012/jobs.fifo"
    ordered   = true
    format    = "avro"
    registry "confluent" {
      url      = "https://registry:8081"
      user     = "key"
      password = "c"
    }
  }
}
