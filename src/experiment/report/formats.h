/* A report (see describe.h) as the text of a file, to be freed. */
#pragma once

#include <jansson.h>

/* Any value, indented, with a last newline. */
char *qs_format_json(const json_t *value);
/* The layer table. */
char *qs_format_csv(const json_t *report);
/* One page that needs no other file. It plots what a detailed report holds. */
char *qs_format_html(const json_t *report);
