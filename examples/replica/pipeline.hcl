pipeline "replica" {
  source "postgres" {
    url    = env("DATABASE_URL")
    tables = ["public.*"]
  }

  # canal_json spells values as Postgres does, so the copy can read them back.
  sink "file" "copy" {
    path   = "changes.jsonl"
    mode   = "txn_consistent"
    format = "canal_json"

    snapshot_markers = true
  }
}
