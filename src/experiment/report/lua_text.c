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

/* Without a selector the rule is for all layers. */
static void put_rule(GString *out, const char *selector, const char *name, const json_t *settings,
                     enum qs_origin origin)
{
    if (json_object_size(settings) == 0)
        return;
    g_string_append(out, "  { ");
    if (selector) {
        g_string_append_printf(out, "%s = ", selector);
        put_string(out, name);
        g_string_append(out, ", ");
    }
    put_members(out, settings);
    if (origin != (selector ? QS_FROM_NAME_RULE : QS_FROM_TYPE_RULE))
        g_string_append_printf(out, ", counts_as = \"%s\"", qs_rule_kinds[origin]);
    g_string_append(out, " },\n");
}

static void put_rules(GString *out, const char *selector, const char *name, const json_t *by_kind)
{
    for (int origin = 0; origin < QS_ORIGIN_COUNT; origin++)
        put_rule(out, selector, name, json_object_get(by_kind, qs_rule_kinds[origin]), origin);
}

char *qs_lua_answers(const struct qs_quantized *quantized, const json_t *answer)
{
    GString *out = g_string_new("return {\n");

    put_rule(out, nullptr, nullptr, json_object_get(answer, "options"), QS_FROM_TYPE_RULE);
    put_rules(out, nullptr, nullptr, json_object_get(answer, "common"));
    qs_each_item (json_object_get(answer, "layers"), i, by_kind)
        put_rules(out, "name", quantized->layers[i].name, by_kind);
    qs_each_item (json_object_get(answer, "tensors"), index, rule)
        put_rule(out, "tensor", qs_text_at(rule, "tensor"), json_object_get(rule, "settings"),
                 QS_FROM_NAME_RULE);
    g_string_append(out, "}\n");
    return g_string_free(out, false);
}

/* Where layers share an input, the origin of these settings decides whose are taken. */
static bool origin_matters(enum qs_setting setting)
{
    return qs_setting_table[setting].affects & QS_AFFECTS_GRID;
}

static bool alike(const struct qs_settings *a, const struct qs_settings *b, enum qs_setting setting)
{
    return a->value[setting] == b->value[setting] &&
           (!origin_matters(setting) || a->origin[setting] == b->origin[setting]);
}

/* The layer that most others are like, among those whose setting any other's can override. */
static const struct qs_settings *typical_layer(const struct qs_plan *plan, enum qs_setting setting)
{
    const struct qs_settings *best = plan->layers;
    size_t most = 0;

    for (size_t i = 0; i < plan->layer_count; i++) {
        const struct qs_settings *layer = &plan->layers[i];
        int stronger =
            origin_matters(setting) ? (int)layer->origin[setting] - (int)best->origin[setting] : 0;
        size_t count = 0;

        for (size_t j = i; stronger <= 0 && j < plan->layer_count; j++)
            count += alike(layer, &plan->layers[j], setting);
        if (stronger < 0 || count > most) {
            most = count;
            best = layer;
        }
    }
    return best;
}

static void add_setting(json_t *by_kind, const struct qs_settings *settings,
                        enum qs_setting setting, enum qs_origin usual)
{
    const char *kind = qs_rule_kinds[origin_matters(setting) ? settings->origin[setting] : usual];

    if (!json_object_get(by_kind, kind))
        json_object_set_new(by_kind, kind, json_object());
    json_object_set_new(json_object_get(by_kind, kind), qs_setting_table[setting].name,
                        qs_settings_get(settings, setting));
}

static json_t *tensor_rules(const struct qs_quantized *quantized)
{
    json_t *rules = json_array();

    for (size_t i = 0; i < quantized->plan->tensor_count; i++) {
        const struct qs_tensor_settings *tensor = &qs_plan_tensors(quantized->plan)[i];
        json_t *settings = json_object();

        for (int setting = 0; setting < QS_SETTING_COUNT; setting++)
            if (tensor->settings.origin[setting] != QS_FROM_DEFAULT)
                json_object_set_new(settings, qs_setting_table[setting].name,
                                    qs_settings_get(&tensor->settings, setting));
        json_array_append_new(rules, json_pack("{ss so}", "tensor",
                                               quantized->model->values[tensor->value].name,
                                               "settings", settings));
    }
    return rules;
}

char *qs_lua_policy(const struct qs_quantized *quantized)
{
    const struct qs_plan *plan = quantized->plan;
    struct qs_settings standard = qs_settings_default();
    json_t *common = json_object();
    json_t *layers = json_array();
    g_autoptr(json_t) answer =
        json_pack("{s{ss so} so so so}", "options", "target", plan->target->name, "seed",
                  qs_json_size(plan->seed), "common", common, "layers", layers, "tensors",
                  tensor_rules(quantized));

    for (size_t i = 0; i < plan->layer_count; i++)
        json_array_append_new(layers, json_object());
    for (int setting = 0; plan->layer_count && setting < QS_SETTING_COUNT; setting++) {
        const struct qs_settings *typical = typical_layer(plan, setting);

        /* A snapshot keeps the defaults of the release that made it. */
        if (typical->origin[setting] != QS_FROM_DEFAULT || !alike(typical, &standard, setting))
            add_setting(common, typical, setting, QS_FROM_TYPE_RULE);
        for (size_t i = 0; i < plan->layer_count; i++)
            if (!alike(&plan->layers[i], typical, setting) ||
                (typical->origin[setting] == QS_FROM_DEFAULT &&
                 plan->layers[i].origin[setting] != QS_FROM_DEFAULT))
                add_setting(json_array_get(layers, i), &plan->layers[i], setting,
                            QS_FROM_NAME_RULE);
    }
    g_autofree char *rules = qs_lua_answers(quantized, answer);
    return g_strconcat("-- A quantscope policy. A rule without a name applies to every layer.\n",
                       rules, nullptr);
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

static void put_path(GString *out, const json_t *path)
{
    g_string_append(out, json_is_string(path) ? "find(" : "");
    put_value(out, path);
    g_string_append(out, json_is_string(path) ? ")" : "");
}

/* A history may come from a snapshot, and so must not choose a file to write. */
static void put_options(GString *out, const json_t *options)
{
    g_autoptr(json_t) rest = json_deep_copy(options);

    json_object_del(rest, "checkpoint");
    if (json_object_del(rest, "eval") < 0) {
        put_value(out, rest);
        return;
    }
    g_string_append(out, "{ eval = ");
    put_path(out, json_object_get(options, "eval"));
    g_string_append(out, json_object_size(rest) ? ", " : "");
    put_members(out, rest);
    g_string_append(out, " }");
}

static void put_argument(GString *out, const struct qs_argument *argument, const json_t *value)
{
    const char *text = json_string_value(value);

    if (argument->type == QS_ARG_TEXT && text && strchr(text, '\n'))
        put_long_string(out, text);
    else if (argument->type == QS_ARG_LAYERS && json_array_size(value) == 1)
        put_value(out, json_array_get(value, 0));
    else if (argument->type == QS_ARG_INPUT)
        put_path(out, value);
    else if (argument->type == QS_ARG_TABLE)
        put_options(out, value);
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

char *qs_lua_script(const struct qs_experiment *experiment, const char *calls, const char *path)
{
    const json_t *start = experiment->history.start;
    const json_t *options = json_object_get(start, "options");
    g_autoptr(json_t) first_options = qs_options_in(options, QS_SCOPE_PLAN);
    GString *out = g_string_new(
        "-- Repeats a piece of work: quantscope run THIS.lua [SNAPSHOT.h5]\n"
        "local qs = require \"quantscope\"\n\n"
        "-- Files are looked for where they would be if they had moved with this script.\n"
        "local function find(path)\n  return qs.moved(path, ");
    g_autofree char *folder = qs_folder_of(path ? path : "script.lua");
    g_autoptr(json_t) opened = qs_json_raw(experiment->files.opened_path);

    json_object_update_new(first_options, qs_options_in(options, QS_SCOPE_DATA));
    put_string(out, folder);
    g_string_append(out, ", arg[0])\nend\n\nlocal model = ");
    put_path(out, start ? json_object_get(start, "model") : opened);
    g_string_append(out, "\nlocal data = ");
    put_path(out, json_object_get(start, "data"));
    g_string_append(out, "\nlocal s = qs.open(model, data, ");
    put_options(out, first_options);
    g_string_append_printf(out, ")\n\n%s", calls);
    g_string_append(out, "s:quantize()\n\nprint(\"output SQNR in dB\", s:metrics().sqnr_db)\n"
                         "if arg[1] then\n  s:save(arg[1])\nend\n");
    return g_string_free(out, false);
}
