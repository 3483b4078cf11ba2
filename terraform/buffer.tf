locals {
  own_buffer = { bucket = aws_s3_bucket.buffer.bucket, prefix = "buffer" }
  buffer     = var.existing_buffer != null ? var.existing_buffer : local.own_buffer

  # The module's own stays within reach, so that what it holds can drain after existing_buffer is set.
  buffers            = [for place in [local.own_buffer, var.existing_buffer] : place if place != null]
  buffer_bucket_arns = [for place in local.buffers : "arn:${local.partition}:s3:::${place.bucket}"]
  buffer_object_arns = [for place in local.buffers : "arn:${local.partition}:s3:::${place.bucket}/${place.prefix}/*"]
}

# A segment is the only copy of its changes. So this is not the overflow bucket, whose objects expire and which
# existing_overflow deletes, and no variable removes it.
resource "aws_s3_bucket" "buffer" {
  bucket_prefix = "${substr(local.name, 0, 29)}-buffer-"
  force_destroy = true
  tags          = var.tags
}
