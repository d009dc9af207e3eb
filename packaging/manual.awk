# The manual page, given the output of `quantscope --help` and then the page's template.

function escape(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    return "\\&" text
}

function trim(text) {
    sub(/^ +/, "", text)
    return text
}

function add(line) {
    parts[part] = parts[part] line "\n"
}

function add_term(term) {
    add(".TP\n\\fB" escape(trim(term)) "\\fR")
}

function replace(text, mark, value,    at) {
    while ((at = index(text, mark)) > 0)
        text = substr(text, 1, at - 1) value substr(text, at + length(mark))
    return text
}

NR != FNR {
    if ($0 in parts)
        printf "%s", parts[$0]
    else
        print replace(replace(replace($0, "@VERSION@", version), "@DATA@", data), "@DOCS@", docs)
    next
}

/^$/ { next }
/^Usage:$/ { part = "@COMMANDS@"; next }
/^Exit status/ { part = ""; next }
/^[A-Z][A-Za-z ]*:$/ { part = "@OPTIONS@"; add(".SS " substr($0, 1, length($0) - 1)); next }
/^  quantscope/ { add_term($0); next }
match($0, /^  (-., )?--[^ ]+( [A-Z][^ ]*)?/) {
    add_term(substr($0, 1, RLENGTH))
    $0 = " " substr($0, RLENGTH + 1)
}
/^[^ ]/ { add(".PP") }
/[^ ]/ { add(escape(trim($0))) }
