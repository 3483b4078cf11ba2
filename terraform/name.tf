# The attribute name of the pipeline block, which replaces its label. The module computes it rather than take it in a
# variable, so that it cannot differ from the streamer's: the teardown would fail, or a renamed pipeline leave its slot.

locals {
  # The expressions that can be computed here: env(), or a string of text and env().
  text_pattern = "[^\"$%\\\\{}\\n]"
  env_pattern  = "env\\(\\s*\"\\w+\"\\s*(?:,\\s*\"${local.text_pattern}*\"\\s*)?\\)"
  name_pattern = "(?:${local.env_pattern}|\"(?:${local.text_pattern}|\\$\\{\\s*${local.env_pattern}\\s*\\})*\")"

  # The file without heredocs, strings and comments, whose braces would mislead, but with such names.
  outline = replace(local.text, "/${join("|", concat(
    ["(\\bname\\s*=\\s*${local.name_pattern})"],
    [for end in distinct(flatten(regexall("<<-?([\\w-]+)\\n", local.text))) : "<<-?${end}\\n(?:.*\\n)*?[ \\t]*${end}[ \\t]*(?m:$)"],
    ["\"(?:\\$\\$\\{|[$%]\\{(?:[^\"}]|\"(?:[^\"\\\\\\n]|\\\\.)*\")*\\}|[^\"\\\\\\n]|\\\\.)*\"", "#.*", "//.*", "/\\*(?s:.*?)\\*/"],
  ))}/", "$1")

  # Other blocks have a name too, so this passes over whole pairs of braces, 16 deep.
  balanced_pattern = "${join("", [for level in range(16) : "(?:[^{}]|\\{"])}${join("", [for level in range(16) : "\\})*"])}"

  name_expressions = startswith(trimspace(local.text), "{") ? [
    for body in local.json_bodies : try("\"${body.name}\"", "") if try(body.name != null, false)
  ] : flatten(regexall("(?m)^\\s*pipeline\\b[^{=\\n]*\\{${local.balanced_pattern}\\n[ \\t]*name\\s*=(.*)", local.outline))

  name_parts = regexall(
    "(?:\\$\\{\\s*)?env\\(\\s*\"(?P<variable>\\w+)\"\\s*(?:,\\s*\"(?P<default>[^\"]*)\"\\s*)?\\)\\s*\\}?|(?P<text>${local.text_pattern}+)",
    trimspace(join("", local.name_expressions)),
  )
  name_is_readable = alltrue(concat(
    [for expression in local.name_expressions : can(regex("^\\s*${local.name_pattern}\\s*$", expression))],
    # A default counts only for a variable that nothing else sets.
    [for part in local.name_parts : contains(keys(var.environment), part.variable) ||
      part.default != null && !contains(keys(var.secrets), part.variable) && !can(regex("^(SLUICE|AWS|LAMBDA)_", part.variable))
    if part.variable != null],
  ))
  given_name = !local.name_is_readable ? "" : trimspace(join("", [
    for part in local.name_parts : try(coalesce(part.text, try(var.environment[part.variable], null), part.default), "")
  ]))
}
