pipeline "shop" {
  # name = "comment" }
  locals {
    name  = "inner"
    brace = "${lower("}")} }"
    note  = <<-SQL
      BEGIN
      }
      name = "heredoc"
    SQL
  }

  table "public.people" {
    mask = {
      name = "redact"
    }
  }

  source "postgres" {
    url    = env("SLUICE_DATABASE_URL")
    tables = ["public.*"]
  }

  state "redis" {
    url = env("SLUICE_REDIS_URL")
  }

  sink "kinesis" "lake" {
    stream = env("SLUICE_STREAM_LAKE")
  }
}

locals {
  name = "outer"
}
