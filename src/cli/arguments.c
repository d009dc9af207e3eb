#include <getopt.h>
#include <string.h>

#include "base/suggest.h"
#include "cli/cli.h"

/* getopt's codes: a flag, an option of the experiment, or a boolean one with "no-" before it. */
constexpr int FIRST_FLAG = 0x100;
constexpr int FIRST_OPTION = 0x200;
constexpr int FIRST_NEGATION = 0x400;
constexpr int FIRST_TRAINING = 0x600; /* an option of training */

const struct qs_option qs_flags[QS_FLAG_COUNT] = {
    [QS_FLAG_MIN_SQNR] = {"min_sqnr", "DB",
                          .help = "Mixed precision: search for the smallest model with this SQNR"},
    [QS_FLAG_MAX_SIZE] =
        {"max_size", "BYTES",
         .help = "Mixed precision: search for the best model of this size, such as 300kB"},
    [QS_FLAG_ANALYZE] = {"analyze", nullptr,
                         .help = "Print findings, and add all analyses to the reports"},
    [QS_FLAG_OUTPUT] = {"output", "FILE",
                        .help = "The file to write; of an experiment, its snapshot"},
    [QS_FLAG_EXPORT] = {"export", "FILE.onnx", .help = "Write the quantized model as QDQ ONNX"},
    [QS_FLAG_FLOAT_WEIGHTS] = {"float_weights", nullptr,
                               .help = "Export float weights behind Q/DQ nodes"},
    [QS_FLAG_JSON] = {"json", "FILE", .help = "Write the result as JSON; - is standard output"},
    [QS_FLAG_CSV] = {"csv", "FILE", .help = "Write the layer table as CSV; - is standard output"},
    [QS_FLAG_REPORT] = {"report", "FILE.html", .help = "Write a page with tables and plots"},
    [QS_FLAG_THRESHOLDS] = {"thresholds", "FILE",
                            .help = "Write every threshold and scale as JSON"},
    [QS_FLAG_WRITE_POLICY] = {"write_policy", "FILE.lua", .help = "Write the plan as a policy"},
    [QS_FLAG_WRITE_SCRIPT] = {"write_script", "FILE.lua",
                              .help = "Write the history as a batch script"},
    [QS_FLAG_CHECKPOINT] = {"checkpoint", "FILE.h5",
                            .help = "Keep a snapshot that training can go on from"},
    [QS_FLAG_STOP_AT] = {"stop_at", "STEP",
                         .help = "Leave the training unfinished after this update"},
    [QS_FLAG_QUIET] = {"quiet", nullptr, .help = "No notes and no progress bar"},
    [QS_FLAG_HELP] = {"help", nullptr, .help = "Show this help"},
    [QS_FLAG_VERSION] = {"version", nullptr, .help = "Show the version"},
};

static void add_option(GArray *table, const char *prefix, const char *name, int argument, int code)
{
    struct option option = {g_strdelimit(g_strconcat(prefix, name, nullptr), "_", '-'), argument,
                            nullptr, code};

    g_array_append_val(table, option);
}

static void clear_option(void *option)
{
    g_free((char *)((struct option *)option)->name);
}

static GArray *getopt_table(void)
{
    GArray *table = g_array_new(true, true, sizeof(struct option));
    struct qs_option option;

    g_array_set_clear_func(table, clear_option);
    for (int i = 0; i < QS_FLAG_COUNT; i++)
        add_option(table, "", qs_flags[i].name,
                   qs_flags[i].placeholder ? required_argument : no_argument, FIRST_FLAG + i);
    for (int i = 0; qs_option_at((size_t)i, &option); i++) {
        add_option(table, "", option.name,
                   option.placeholder ? required_argument : optional_argument, FIRST_OPTION + i);
        if (!option.placeholder && option.setting >= 0)
            add_option(table, "no_", option.name, no_argument, FIRST_NEGATION + i);
        if (option.setting >= 0 && strcmp(option.name, qs_setting_table[i].name) != 0)
            add_option(table, "", qs_setting_table[i].name, required_argument, FIRST_OPTION + i);
    }
    for (int i = 0; i < QS_TRAIN_OPTION_COUNT; i++)
        add_option(table, "", qs_train_option_table[i].name, required_argument, FIRST_TRAINING + i);
    return table;
}

static int refuse_unknown(const GArray *table, const char *word, struct qs_error *err)
{
    g_autofree char *name = g_strndup(word, strcspn(word, "="));
    const char *bare = name + strspn(name, "-");
    const char *nearest = "help";

    for (const struct option *option = (void *)table->data; option->name; option++)
        if (qs_edit_distance(bare, option->name) < qs_edit_distance(bare, nearest))
            nearest = option->name;
    if (strcmp(bare, nearest) == 0 && word[strlen(name)] == '=')
        return qs_error_set(err, "--%s takes no value", nearest);
    return qs_error_set(err, "unknown option '%s'; did you mean '--%s'?", name, nearest);
}

static int refuse_misplaced(const struct qs_request *request, const char *name,
                            struct qs_error *err)
{
    g_autofree char *dashed = g_strdelimit(g_strdup(name), "_", '-');
    const char *subcommand = request->subcommand->name;

    return qs_error_set(err, "--%s does not apply to %s", dashed,
                        *subcommand ? subcommand : "the workbench");
}

static int check_goal(enum qs_flag flag, const char *text, struct qs_error *err)
{
    g_autoptr(json_t) typed = qs_json_raw(text);
    g_autoptr(json_t) value = qs_json_interpret(typed);
    size_t bytes;

    if (flag == QS_FLAG_MIN_SQNR && !json_is_number(value))
        return qs_error_set(err, "--min-sqnr takes a number of decibels, not '%s'", text);
    if (flag == QS_FLAG_MAX_SIZE && qs_bytes_parse(value, &bytes, err) < 0)
        return qs_error_prefix(err, "--max-size");
    return 0;
}

json_t *qs_request_goal(const struct qs_request *request)
{
    json_t *goal = json_object();

    for (int flag = QS_FLAG_MIN_SQNR; flag <= QS_FLAG_MAX_SIZE; flag++)
        if (request->flags[flag])
            json_object_set_new(goal, qs_flags[flag].name, qs_json_raw(request->flags[flag]));
    if (json_object_size(goal))
        return json_pack("{so}", "goal", goal);
    json_decref(goal);
    return nullptr;
}

static int take_flag(struct qs_request *request, enum qs_flag flag, struct qs_error *err)
{
    if (flag < QS_FLAG_QUIET && !(request->subcommand->flags & 1U << flag))
        return refuse_misplaced(request, qs_flags[flag].name, err);
    request->flags[flag] = qs_flags[flag].placeholder ? optarg : "";
    return check_goal(flag, request->flags[flag], err);
}

/* A boolean's value may also follow as a word of its own. */
static const char *boolean_value(char **argv)
{
    static const char *const words[] = {"true", "false", "yes", "no", "on", "off", "auto", nullptr};

    if (optarg)
        return optarg;
    return argv[optind] && g_strv_contains(words, argv[optind]) ? argv[optind++] : "true";
}

static int take_option(struct qs_request *request, int code, char **argv, struct qs_error *err)
{
    bool negated = code >= FIRST_NEGATION;
    struct qs_option option;

    qs_option_at((size_t)(code - (negated ? FIRST_NEGATION : FIRST_OPTION)), &option);
    if (!(request->subcommand->scopes & 1U << option.scope))
        return refuse_misplaced(request, option.name, err);
    g_autoptr(json_t) value =
        negated ? json_false() : qs_json_raw(option.placeholder ? optarg : boolean_value(argv));
    return qs_options_set(request->options, option.name, value, err);
}

static int take_training(struct qs_request *request, const char *name, struct qs_error *err)
{
    g_autoptr(json_t) text = qs_json_raw(optarg);
    struct qs_train_options checked = qs_train_options_default();

    if (!(request->subcommand->flags & 1U << QS_FLAG_CHECKPOINT))
        return refuse_misplaced(request, name, err);
    json_object_set_new(request->training, name, qs_json_interpret(text));
    return qs_train_options_update(&checked, request->training, err);
}

static int take(struct qs_request *request, const GArray *table, int code, char **argv,
                struct qs_error *err)
{
    static const struct {
        int letter;
        enum qs_flag flag;
    } letters[] = {
        {'o', QS_FLAG_OUTPUT}, {'q', QS_FLAG_QUIET}, {'h', QS_FLAG_HELP}, {'V', QS_FLAG_VERSION}};

    for (size_t i = 0; i < G_N_ELEMENTS(letters); i++)
        if (code == letters[i].letter)
            return take_flag(request, letters[i].flag, err);
    if (code >= FIRST_TRAINING)
        return take_training(request, qs_train_option_table[code - FIRST_TRAINING].name, err);
    if (code >= FIRST_OPTION)
        return take_option(request, code, argv, err);
    if (code >= FIRST_FLAG)
        return take_flag(request, (enum qs_flag)(code - FIRST_FLAG), err);
    if (code == ':')
        return qs_error_set(err, "%s needs a value", argv[optind - 1]);
    if (optopt > 0 && optopt < FIRST_FLAG)
        return qs_error_set(err, "unknown option '-%c'", optopt);
    return refuse_unknown(table, argv[optind - 1], err);
}

static const char *subcommand_name(size_t index)
{
    return qs_subcommands[index + 1].name;
}

/* A first word that is neither a subcommand nor like a path is most likely a mistyped one. */
static const struct qs_subcommand *choose_subcommand(const char *word, struct qs_error *err)
{
    if (!word || word[0] == '-')
        return qs_subcommands;
    int index = qs_name_find(word, subcommand_name, "command", err);
    if (index >= 0)
        return &qs_subcommands[index + 1];
    return strpbrk(word, "./") || g_file_test(word, G_FILE_TEST_EXISTS) ? qs_subcommands : nullptr;
}

static int check_operands(const struct qs_request *request, struct qs_error *err)
{
    const struct qs_subcommand *subcommand = request->subcommand;

    if (request->operand_count > subcommand->most_operands)
        return qs_error_set(err, "unexpected argument '%s'",
                            request->operands[subcommand->most_operands]);
    if (request->operand_count < subcommand->fewest_operands ||
        ((subcommand->traits & QS_WRITES_OUTPUT) && !request->flags[QS_FLAG_OUTPUT]))
        return qs_error_set(err, "usage: quantscope %s %s", subcommand->name, subcommand->operands);
    return 0;
}

int qs_request_parse(struct qs_request *request, int argc, char **argv, struct qs_error *err)
{
    g_autoptr(GArray) table = getopt_table();
    bool wants_help = argc > 1 && strcmp(argv[1], "help") == 0;
    int code;

    argc -= wants_help;
    argv += wants_help;
    *request = (struct qs_request){choose_subcommand(argv[1], err), .options = json_object(),
                                   .training = json_object()};
    if (!request->subcommand)
        return -1;
    if (*request->subcommand->name) {
        argc--;
        argv++;
    }
    const char *letters = request->subcommand->most_operands == SIZE_MAX ? "+:o:qhV" : ":o:qhV";
    while ((code = getopt_long(argc, argv, letters, (struct option *)table->data, nullptr)) != -1)
        if (take(request, table, code, argv, err) < 0)
            return -1;
    request->operands = argv + optind;
    request->operand_count = (size_t)(argc - optind);
    if (wants_help)
        request->flags[QS_FLAG_HELP] = "";
    if (request->flags[QS_FLAG_HELP] || request->flags[QS_FLAG_VERSION])
        return 0;
    return check_operands(request, err);
}
