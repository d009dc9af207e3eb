#include "experiment/report/lua_text.h"

#include <string.h>

#include "experiment/state.h"

static void put_value(GString *out, const json_t *value);

static void put_string(GString *out, const char *text)
{
    bool readable = g_utf8_validate(text, -1, nullptr);

    g_string_append_c(out, '"');
    while (*text) {
        bool wide = readable && (unsigned char)*text >= 0x80;
        const char *next = wide ? g_utf8_next_char(text) : text + 1;

        if (*text == '"' || *text == '\\')
            g_string_append_printf(out, "\\%c", *text);
        else if (*text == '\n')
            g_string_append(out, "\\n");
        else if (wide ? g_unichar_isprint(g_utf8_get_char(text)) : g_ascii_isprint(*text))
            g_string_append_len(out, text, next - text);
        else
            for (; text < next; text++)
                g_string_append_printf(out, "\\%03d", (unsigned char)*text);
        text = next;
    }
    g_string_append_c(out, '"');
}

static bool is_identifier(const char *name)
{
    static const char *const reserved[] = {
        "and",      "break",  "do",   "else", "elseif", "end",   "false", "for",
        "function", "goto",   "if",   "in",   "local",  "nil",   "not",   "or",
        "repeat",   "return", "then", "true", "until",  "while", nullptr};

    return *name && !g_ascii_isdigit(*name) && !g_strv_contains(reserved, name) &&
           !name[strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_")];
}

static void put_members(GString *out, const json_t *object)
{
    const char *separator = "";

    qs_each_member (object, key, value) {
        g_string_append(out, separator);
        if (is_identifier(key)) {
            g_string_append(out, key);
        } else {
            g_string_append_c(out, '[');
            put_string(out, key);
            g_string_append_c(out, ']');
        }
        g_string_append(out, " = ");
        put_value(out, value);
        separator = ", ";
    }
}

static void put_table(GString *out, const json_t *table)
{
    bool empty = json_array_size(table) + json_object_size(table) == 0;

    g_string_append(out, empty ? "{" : "{ ");
    for (size_t i = 0; i < json_array_size(table); i++) {
        g_string_append(out, i ? ", " : "");
        put_value(out, json_array_get(table, i));
    }
    put_members(out, table);
    g_string_append(out, empty ? "}" : " }");
}

static void put_value(GString *out, const json_t *value)
{
    if (!value || json_is_null(value)) {
        g_string_append(out, "nil");
    } else if (json_is_string(value)) {
        put_string(out, json_string_value(value));
    } else if (json_is_array(value) || json_is_object(value)) {
        put_table(out, value);
    } else {
        g_autofree char *text = qs_json_plain(value);

        g_string_append(out, text);
    }
}

char *qs_lua_literal(const json_t *value)
{
    GString *out = g_string_new(nullptr);

    put_value(out, value);
    return g_string_free(out, false);
}

static void put_rule(GString *out, const char *selector, const char *name, const json_t *settings)
{
    if (json_object_size(settings) == 0)
        return;
    g_string_append_printf(out, "  { %s = ", selector);
    put_string(out, name);
    g_string_append(out, ", ");
    put_members(out, settings);
    g_string_append(out, " },\n");
}

char *qs_lua_rules(const json_t *common, const json_t *by_name, const json_t *tensors)
{
    GString *out = g_string_new("return {\n");

    if (json_object_size(common)) {
        g_string_append(out, "  ");
        put_value(out, common);
        g_string_append(out, ",\n");
    }
    qs_each_member (by_name, name, settings)
        put_rule(out, "name", name, settings);
    qs_each_item (tensors, index, rule)
        put_rule(out, "tensor", qs_text_at(rule, "tensor"), json_object_get(rule, "settings"));
    g_string_append(out, "}\n");
    return g_string_free(out, false);
}

/* The layer whose value most others share, or -1 if nobody chose the setting for any layer. */
static ptrdiff_t typical_layer(const struct qs_plan *plan, enum qs_setting setting)
{
    ptrdiff_t best = -1;
    size_t most = 0;
    bool chosen = false;

    for (size_t i = 0; i < plan->layer_count; i++)
        chosen |= plan->layers[i].origin[setting] != QS_FROM_DEFAULT;
    for (size_t i = 0; chosen && i + most < plan->layer_count; i++) {
        size_t alike = 0;

        for (size_t j = i; j < plan->layer_count; j++)
            alike += plan->layers[j].value[setting] == plan->layers[i].value[setting];
        if (alike > most) {
            most = alike;
            best = (ptrdiff_t)i;
        }
    }
    return best;
}

char *qs_lua_policy(const struct qs_quantized *quantized)
{
    const struct qs_plan *plan = quantized->plan;
    g_autoptr(json_t) common = json_object();
    g_autoptr(json_t) by_name = json_object();

    for (size_t i = 0; i < plan->layer_count; i++)
        json_object_set_new(by_name, quantized->layers[i].name, json_object());
    for (int setting = 0; setting < QS_SETTING_COUNT; setting++) {
        const char *key = qs_setting_table[setting].name;
        ptrdiff_t typical = typical_layer(plan, setting);

        if (typical < 0)
            continue;
        json_object_set_new(common, key, qs_settings_get(&plan->layers[typical], setting));
        for (size_t i = 0; i < plan->layer_count; i++)
            if (plan->layers[i].value[setting] != plan->layers[typical].value[setting])
                json_object_set_new(json_object_get(by_name, quantized->layers[i].name), key,
                                    qs_settings_get(&plan->layers[i], setting));
    }
    g_autoptr(json_t) tensors = json_array();
    for (size_t i = 0; i < plan->tensor_count; i++) {
        const struct qs_tensor_settings *tensor = &qs_plan_tensors(plan)[i];
        json_t *settings = json_object();

        for (int setting = 0; setting < QS_SETTING_COUNT; setting++)
            if (tensor->settings.origin[setting] != QS_FROM_DEFAULT)
                json_object_set_new(settings, qs_setting_table[setting].name,
                                    qs_settings_get(&tensor->settings, setting));
        json_array_append_new(tensors, json_pack("{ss so}", "tensor",
                                                 quantized->model->values[tensor->value].name,
                                                 "settings", settings));
    }
    g_autofree char *rules = qs_lua_rules(common, by_name, tensors);
    return g_strdup_printf("-- A quantscope policy, made for --target %s --seed %" G_GUINT64_FORMAT
                           ".\n-- A rule without a name applies to every layer.\n%s",
                           plan->target->name, plan->seed, rules);
}

/* Source text stays readable in long brackets of a level that it does not contain. */
static void put_long_string(GString *out, const char *text)
{
    g_autoptr(GString) level = g_string_new(nullptr);

    for (;; g_string_append_c(level, '=')) {
        g_autofree char *closing = g_strdup_printf("]%s]", level->str);

        if (!strstr(text, closing))
            break;
    }
    g_string_append_printf(out, "[%s[\n%s%s]%s]", level->str, text,
                           g_str_has_suffix(text, "\n") ? "" : "\n", level->str);
}

static void put_argument(GString *out, const struct qs_argument *argument, const json_t *value)
{
    const char *text = json_string_value(value);

    if (argument->type == QS_ARG_TEXT && text && strchr(text, '\n'))
        put_long_string(out, text);
    else if (argument->type == QS_ARG_LAYERS && json_array_size(value) == 1)
        put_value(out, json_array_get(value, 0));
    else
        put_value(out, value);
}

void qs_lua_append_call(GString *out, const struct qs_command *command, const json_t *arguments)
{
    size_t count = 0;

    for (size_t i = 0; command->arguments[i].name; i++)
        if (json_object_get(arguments, command->arguments[i].name))
            count = i + 1;
    g_string_append_printf(out, "s:%s(", command->name);
    for (size_t i = 0; i < count; i++) {
        g_string_append(out, i ? ", " : "");
        put_argument(out, &command->arguments[i],
                     json_object_get(arguments, command->arguments[i].name));
    }
    g_string_append(out, ")\n");
}

char *qs_lua_script(const struct qs_experiment *experiment, const char *calls)
{
    const json_t *start = experiment->history.start;
    const json_t *options = json_object_get(start, "options");
    g_autoptr(json_t) first_options = qs_options_in(options, QS_SCOPE_PLAN);
    GString *out =
        g_string_new("-- Repeats a piece of work: quantscope run THIS.lua [SNAPSHOT.h5]\n"
                     "local qs = require \"quantscope\"\n\nlocal model = ");
    g_autoptr(json_t) opened = qs_json_raw(experiment->files.opened_path);

    json_object_update_new(first_options, qs_options_in(options, QS_SCOPE_DATA));
    put_value(out, start ? json_object_get(start, "model") : opened);
    g_string_append(out, "\nlocal data = ");
    put_value(out, json_object_get(start, "data"));
    g_string_append(out, "\nlocal s = qs.open(model, data, ");
    put_value(out, first_options);
    g_string_append_printf(out, ")\n\n%s", calls);
    g_string_append(out, "s:quantize()\n\nprint(\"output SQNR in dB\", s:metrics().sqnr_db)\n"
                         "if arg[1] then\n  s:save(arg[1])\nend\n");
    return g_string_free(out, false);
}
