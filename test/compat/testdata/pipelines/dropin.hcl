pipeline "dropin" {
  source "mysql" {
    url    = "mysql://sluice@localhost/app"
    tables = ["app.orders"]
  }
  sink "kinesis" "debezium" {
    stream = "one"
    format = "debezium"
    format_options {
      schemas                       = false
      topic_prefix                  = "dbserver1"
      decimal_handling_mode         = "double"
      time_precision_mode           = "connect"
      interval_handling_mode        = "string"
      binary_handling_mode          = "hex"
      bigint_unsigned_handling_mode = "precise"
    }
  }
  sink "kinesis" "maxwell" {
    stream = "two"
    format = "maxwell"
    format_options {
      output_nulls               = false
      output_null_zerodates      = true
      output_commit_info         = true
      output_xoffset             = false
      output_binlog_position     = true
      output_gtid_position       = true
      output_server_id           = true
      output_push_timestamp      = true
      output_primary_keys        = true
      output_primary_key_columns = true
    }
  }
  sink "kinesis" "dms" {
    stream = "three"
    format = "dms"
    format_options {
      include_null_and_empty         = true
      include_transaction_details    = true
      include_partition_value        = true
      partition_include_schema_table = true
      partition_key_type             = "primary-key"
      map_boolean_as_boolean         = true
      no_hex_prefix                  = true
      enable_before_image            = true
      field_name                     = "was"
      column_filter                  = "all"
    }
  }
}
