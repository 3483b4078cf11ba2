pipeline "functions" {
  source "postgres" {
    url             = "postgres://db/shop"
    tables          = ["public.*"]
    unchanged_toast = "fetch"
  }

  # A hook's text is a place where results show.
  snapshot {
    hook "pre_low_watermark" { sql = jsonencode([env("COMPAT_SET"), env("COMPAT_UNSET", "fallback"), file("password.txt"), secret("login"), secret("login", "password")]) }
    hook "pre_low_watermark" { sql = jsonencode([abs(-1), ceil(1.5), floor(1.5), max(1, 2), min(1, 2)]) }
    hook "pre_low_watermark" { sql = jsonencode([chomp("a\n"), format("%03d", 7), formatlist("x%s", ["a"]), join("-", ["a", "b"]), lower("A"), upper("a"), title("a b")]) }
    hook "pre_low_watermark" { sql = jsonencode([regex("b+", "abbc"), regexall("b", "abb"), regex_replace("abc", "b+", "x"), replace("abc", "b", "x"), split(",", "a,b")]) }
    hook "pre_low_watermark" { sql = jsonencode([strlen("né"), substr("abc", 1, 1), trim("xax", "x"), trimprefix("ab", "a"), trimspace(" a "), trimsuffix("ab", "b")]) }
    hook "pre_low_watermark" { sql = jsonencode([urlencode("a b+@"), startswith("ab", "a"), endswith("ab", "a"), strcontains("abc", "b")]) }
    hook "pre_low_watermark" { sql = jsonencode([coalesce("", "a"), coalescelist([], ["a"]), compact(["", "a"]), concat(["a"], ["b"]), contains(["a"], "a"), distinct(["a", "a"])]) }
    hook "pre_low_watermark" { sql = jsonencode([element(["a", "b"], 3), flatten([["a"], ["b"]]), keys({ a = 1 }), values({ a = 1 }), length("abc"), lookup({ a = 1 }, "b", 2)]) }
    hook "pre_low_watermark" { sql = jsonencode([merge({ a = 1 }, { b = 2 }), range(3), reverse([1, 2]), slice([1, 2, 3], 1, 2), sort(["b", "a"]), zipmap(["a"], [1])]) }
    hook "pre_low_watermark" { sql = jsonencode([setintersection(["a", "b"], ["b"]), setsubtract(["a", "b"], ["b"]), setunion(["a"], ["b"])]) }
    hook "pre_low_watermark" { sql = jsonencode([jsondecode("[1]"), tobool("true"), tonumber("1"), tostring(1), tolist(["a"]), tomap({ a = 1 }), toset(["a", "a"])]) }
    hook "pre_low_watermark" { sql = jsonencode([can(tonumber("x")), try(tonumber("x"), 0)]) }
  }

  sink "stdout" "out" {}
}
