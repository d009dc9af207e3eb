#include "experiment/formats.h"

#include <glib.h>

char *qs_format_html(const json_t *report)
{
    g_autofree char *json = qs_format_json(report);

    return g_markup_printf_escaped("<!DOCTYPE html>\n<meta charset=\"utf-8\">\n<pre>%s</pre>\n",
                                   json);
}
