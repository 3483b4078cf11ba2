locals {
  tenant = 42
}

pipeline "shop" {
  source "postgres" {
    url    = "postgres://db/shop"
    tables = ["public.*"]
  }

  sink "kinesis" "acme" {
    stream = "acme"
    table "public.orders" {
      where           = row.tenant_id == local.tenant
      when_changed    = ["status"]
      columns         = ["id", "status", "email"]
      exclude_columns = ["card"]
      mask            = { email = "hash" }
      mask_key        = "k"
      rename          = { status = "state" }
      group           = row.id
    }
  }

  sink "sqs" "events" {
    queue_url = "https://sqs.eu-west-1.amazonaws.com/123456789012/events.fifo"
    format    = "custom"
    tables    = ["public.outbox"]
    table "public.outbox" {
      body       = [row.payload, before, event.op, event.schema, event.table, event.id, event.position, event.ts_ms]
      attributes = { type = row.type }
    }
  }
}
