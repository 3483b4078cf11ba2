# Every change goes to a stream, and new orders also go to a work queue. With their buffers, neither holds up the other.
# The Terraform module sets the SLUICE_ variables.
pipeline "shop" {
  source "postgres" {
    url      = env("SLUICE_DATABASE_URL")
    user     = secret(env("SLUICE_DATABASE_SECRET"), "username")
    password = secret(env("SLUICE_DATABASE_SECRET"), "password")
    ca_file  = env("SLUICE_RDS_CA")
    tables   = ["public.*"]
  }

  snapshot {
    function = env("SLUICE_FUNCTION")
  }

  state "redis" {
    url      = env("SLUICE_REDIS_URL")
    password = secret(env("SLUICE_REDIS_SECRET"))
  }

  sink "kinesis" "lake" {
    stream   = env("SLUICE_STREAM_LAKE")
    overflow = env("SLUICE_OVERFLOW")
    buffer   = env("SLUICE_BUFFER")
  }

  sink "sqs" "jobs" {
    queue_url = env("SLUICE_QUEUE_JOBS")
    overflow  = env("SLUICE_OVERFLOW")
    buffer    = env("SLUICE_BUFFER")
    tables    = ["public.orders"]
    ops       = ["c"]
  }
}
