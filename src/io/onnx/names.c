/* Naming nodes. Exporters often give them no name, or a serial number, or a path of scopes. */
#include <string.h>

#include "io/onnx/format.h"

/* "/layer2/layer2.1/conv2/Conv" is the module layer2.1.conv2: a list repeats in its items' names.
 * A module's layer takes the module's name, and its other nodes keep the op after it. */
static char *from_scopes(const char *name, bool is_layer)
{
    g_auto(GStrv) parts = g_strsplit(name + 1, "/", -1);
    unsigned count = g_strv_length(parts);
    GString *path = g_string_new(nullptr);

    count -= is_layer && count > 1;
    for (unsigned i = 0; i < count; i++) {
        bool repeated = i + 1 < count && g_str_has_prefix(parts[i + 1], parts[i]) &&
                        parts[i + 1][strlen(parts[i])] == '.';

        if (!repeated)
            g_string_append_printf(path, "%s%s", path->len ? "." : "", parts[i]);
    }
    return g_string_free(path, path->len == 0);
}

/* PyTorch's newer exporter lists the modules around a node: "['', 'fc', 'linear']". */
static char *from_metadata(const QsOnnx__Node *proto, bool is_layer)
{
    for (size_t i = 0; i < proto->n_metadata_props; i++) {
        const QsOnnx__Entry *entry = proto->metadata_props[i];
        g_auto(GStrv) parts = nullptr;

        if (strcmp(entry->key, "pkg.torch.onnx.name_scopes") != 0)
            continue;
        parts = g_strsplit(entry->value, "'", -1);
        unsigned count = g_strv_length(parts);
        if (count >= 5 && *parts[count - 4])
            return g_strjoin(".", parts[count - 4], is_layer ? nullptr : proto->op_type, nullptr);
    }
    return nullptr;
}

/* The layer that a parameter such as "fc.weight" or "conv2d_3.w_0" belongs to, or nullptr. */
static char *from_parameter(const char *name)
{
    static const char *const endings[] = {
        ".weight",   "_weights", "_weight",  ".w_0",  "_w_0",  "_w",   "_W",
        "/kernel:0", "/kernel",  "/weights", ".bias", "_bias", ".b_0",
    };

    for (size_t i = 0; name && i < G_N_ELEMENTS(endings); i++)
        if (g_str_has_suffix(name, endings[i]) && strlen(name) > strlen(endings[i]))
            return g_strndup(name, strlen(name) - strlen(endings[i]));
    return nullptr;
}

static bool is_serial(const char *text)
{
    return text[strspn(text, "0123456789_.@")] == '\0';
}

/* True for "", "Conv_12", "p2o.Conv.3" and "node_conv2d". */
static bool is_made_up(const char *name, const char *op_type)
{
    return is_serial(name) || g_str_has_prefix(name, "node_") || g_str_has_prefix(name, "p2o.") ||
           (g_str_has_prefix(name, op_type) && is_serial(name + strlen(op_type)));
}

static char *from_parameters(const QsOnnx__Node *proto, const char *bias)
{
    char *name = nullptr;

    for (size_t i = 1; !name && i < proto->n_input; i++)
        name = from_parameter(proto->input[i]);
    return name ? name : from_parameter(bias);
}

char *qs_onnx_node_name(const QsOnnx__Node *proto, bool is_layer, const char *bias)
{
    const char *output = proto->n_output ? proto->output[0] : "";
    bool made_up = is_made_up(proto->name, proto->op_type);
    char *name = nullptr;

    if (proto->name[0] == '/')
        name = from_scopes(proto->name, is_layer);
    else if (made_up)
        name = from_metadata(proto, is_layer);
    if (is_layer && (name ? is_made_up(name, proto->op_type) : made_up)) {
        char *better = from_parameters(proto, bias);

        if (better) {
            g_free(name);
            return better;
        }
    }
    if (name)
        return name;
    /* TensorFlow joins the names of the ops that it has fused with semicolons. */
    if (*proto->name)
        return g_strndup(proto->name, MAX(strcspn(proto->name, ";"), 1));
    return is_serial(output) ? g_strdup_printf("%s_%s", proto->op_type, output) : g_strdup(output);
}
