# Makes a manual page from its template. Takes the variables root, version and docdir.
#
#   @version@, @docdir@   become those values
#   @table FILE HEADING   becomes a list: the rows of the Markdown tables whose first heading that is
#   @code FILE LANGUAGE   becomes the first block of code in that language

function replace(text, old, new,    done, at) {
    while ((at = index(text, old)) > 0) {
        done = done substr(text, 1, at - 1) new
        text = substr(text, at + length(old))
    }
    return done text
}

function literal(text) {
    return replace(replace(text, "\\", "\\e"), "-", "\\-")
}

# Code turns bold, and a link keeps only its words.
function prose(text,    parts, count, i, done) {
    while (match(text, /\[[^][]*\]\([^)]*\)/)) {
        done = substr(text, RSTART + 1)
        text = substr(text, 1, RSTART - 1) substr(done, 1, index(done, "]") - 1) \
            substr(text, RSTART + RLENGTH)
    }
    count = split(replace(text, "·", "*"), parts, "`")
    done = "\\&"
    for (i = 1; i <= count; i++)
        done = done (i % 2 ? parts[i] : "\\fB" literal(parts[i]) "\\fR")
    return replace(done, SUBSEP, "|")
}

function cells_of(line, cells) {
    line = replace(line, "\\|", SUBSEP)
    return split(substr(line, 3, length(line) - 4), cells, / ?\| ?/)
}

# The first cell is the term and the last its meaning. Those between are labelled.
function print_row(line, headings,    cells, count, i) {
    count = cells_of(line, cells)
    print ".TP\n" prose(cells[1]) "\n" prose(cells[count])
    for (i = 2; i < count; i++)
        if (cells[i] != "")
            print ".br\n" prose(headings[i] ": " cells[i])
}

function print_table(file, heading,    line, headings, inside, rows) {
    while ((getline line <file) > 0) {
        if (line !~ /^\|/)
            inside = 0
        else if (index(line, "| " heading " |") == 1)
            inside = cells_of(line, headings)
        else if (inside && line !~ /^\|[-:]/ && ++rows)
            print_row(line, headings)
    }
    return rows
}

function print_code(file, language,    line, lines) {
    while ((getline line <file) > 0 && line != "```" language)
        continue
    print ".EX"
    while ((getline line <file) > 0 && line != "```" && ++lines)
        print "\\&" literal(line)
    print ".EE"
    return lines
}

/^@(table|code) / {
    file = root "/" $2
    key = substr($0, length($1 " " $2 " ") + 1)
    if (!($1 == "@table" ? print_table(file, key) : print_code(file, key))) {
        print FILENAME ": found nothing for " $0 >"/dev/stderr"
        exit 1
    }
    close(file)
    next
}

{ print replace(replace($0, "@version@", version), "@docdir@", literal(docdir)) }
