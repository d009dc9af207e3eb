/* Asking a policy, and keeping its answers as data, so that undo and snapshots need no Lua. */

#include "experiment/report/describe.h"
#include "experiment/report/lua_text.h"
#include "experiment/state.h"

static void add_statistics(json_t *facts, const char *side, const struct qs_statistics *statistics)
{
    g_autoptr(json_t) figures = qs_describe_statistics(statistics);

    qs_each_member (figures, name, value) {
        g_autofree char *key = g_strdup_printf("%s_%s", side, name);

        json_object_set(facts, key, value);
    }
}

static json_t *layer_facts(const struct qs_quantized *quantized, size_t index)
{
    const struct qs_layer *layer = &quantized->layers[index];
    json_t *facts = qs_describe_structure(quantized, index);

    json_object_set_new(facts, "first", json_boolean(index == 0));
    json_object_set_new(facts, "last", json_boolean(index + 1 == quantized->layer_count));
    if (quantized->calibrated) {
        add_statistics(facts, "input", quantized->quantizers[layer->input].statistics);
        add_statistics(facts, "output", quantized->quantizers[layer->result].statistics);
    }
    if (layer->fit)
        json_object_update_new(facts, qs_describe_accuracy(&layer->fit->accuracy));
    return facts;
}

static void relay(const struct qs_host *host, const char *name, json_t *answer)
{
    qs_each_item (json_object_get(answer, "printed"), index, line)
        qs_host_say(host, QS_NOTE, "%s", json_string_value(line));
    qs_each_item (json_object_get(answer, "unmatched"), index, line)
        qs_host_say(host, QS_WARNING, "%s: %s matches no layer", name, json_string_value(line));
    json_object_del(answer, "printed");
}

/* A mistyped key is an error even in a rule that no layer meets. */
static int check_unused(const char *name, json_t *answer, struct qs_error *err)
{
    qs_each_item (json_object_get(answer, "unused"), index, unused) {
        struct qs_settings settings = qs_settings_default();

        if (qs_settings_update(&settings, unused, QS_FROM_NAME_RULE, err) < 0)
            return qs_error_prefix(err, "%s", name);
    }
    json_object_del(answer, "unused");
    return 0;
}

/* The policy's target and seed give way to options, which the user has named for this very run. */
static int check_options(const struct qs_experiment *experiment, const char *name, json_t *answer,
                         struct qs_error *err)
{
    json_t *options =
        qs_options_checked(json_object_get(answer, "options"), QS_SCOPE_PLAN, nullptr, err);

    if (!options)
        return qs_error_prefix(err, "%s", name);
    json_object_set_new(answer, "options", options);
    qs_each_member (options, key, value) {
        const json_t *given = json_object_get(experiment->history.present->options, key);
        g_autofree char *text = qs_json_plain(value);

        if (given && !json_equal(given, value))
            qs_host_say(&experiment->host, QS_WARNING,
                        "%s was made for %s %s, which the option overrides", name, key, text);
    }
    return 0;
}

static int decide(struct qs_experiment *experiment, json_t *answer, struct qs_error *err)
{
    struct qs_decisions wanted = *experiment->history.present;

    wanted.policy = answer;
    return qs_decide(experiment, &wanted, err);
}

/* A policy that looks at statistics could answer differently when the history is run again, so
 * there its answers take the place of its text. */
static int ask(struct qs_experiment *experiment, struct qs_policy *policy, const char *path,
               struct qs_error *err)
{
    const struct qs_quantized *quantized = experiment->quantized;
    g_autoptr(json_t) layers = json_array();
    g_autofree char *replayed = nullptr;

    for (size_t i = 0; i < quantized->layer_count; i++)
        json_array_append_new(layers, layer_facts(quantized, i));
    g_autoptr(json_t) answer = policy->decide(policy, layers, quantized->calibrated, err);
    if (!answer || check_unused(policy->name, answer, err) < 0 ||
        check_options(experiment, policy->name, answer, err) < 0)
        return -1;
    relay(&experiment->host, policy->name, answer);
    if (policy->text && (qs_flag_at(answer, "waits") || !qs_flag_at(answer, "consults")))
        replayed = g_strdup(policy->text);
    else
        replayed = qs_lua_answers(quantized, answer);
    json_object_update_new(answer,
                           json_pack("{so so so}", "name", qs_json_raw(policy->name), "text",
                                     qs_json_raw(policy->text ? policy->text : replayed), "path",
                                     qs_json_raw(path)));
    if (qs_flag_at(answer, "waits"))
        json_object_set_new(answer, "waiting", qs_json_size(experiment->policies.waiting->len + 1));
    if (decide(experiment, answer, err) < 0)
        return -1;
    qs_each_item (json_object_get(answer, "tensors"), index, rule) {
        g_autoptr(GArray) values =
            qs_tensors_named(experiment->quantized->model, qs_text_at(rule, "tensor"));

        if (!values->len)
            qs_host_say(&experiment->host, QS_WARNING, "%s: '%s' matches no tensor",
                        qs_text_at(answer, "name"), qs_text_at(rule, "tensor"));
    }
    qs_history_add(experiment, "policy_text", json_pack("{so}", "text", qs_json_raw(replayed)));
    return 0;
}

static int use(struct qs_experiment *experiment, struct qs_policy *policy, const char *path,
               struct qs_error *err)
{
    int rc;

    if (!policy) {
        rc = decide(experiment, nullptr, err);
        if (rc == 0)
            qs_history_add(experiment, "policy", json_object());
        return rc;
    }
    rc = ask(experiment, policy, path, err);
    if (rc == 0 && qs_flag_at(experiment->history.present->policy, "waits"))
        g_ptr_array_add(experiment->policies.waiting, policy);
    else
        policy->free(policy);
    return rc;
}

int qs_experiment_set_policy(struct qs_experiment *experiment, struct qs_policy *policy,
                             struct qs_error *err)
{
    g_autoptr(qs_decisions) before = g_rc_box_acquire(experiment->history.present);
    int rc = use(experiment, policy, nullptr, err);

    qs_undo_push(experiment, before);
    return rc;
}

int qs_policy_use_text(struct qs_experiment *experiment, const char *name, const char *text,
                       const char *path, struct qs_error *err)
{
    const struct qs_language *language = experiment->host.language;

    if (!text)
        return use(experiment, nullptr, nullptr, err);
    if (!language)
        return qs_error_set(err, "%s: this program cannot run policies", name);
    struct qs_policy *policy = language->policy(name, text, err);
    return policy ? use(experiment, policy, path, err) : -1;
}

int qs_policy_use_file(struct qs_experiment *experiment, const char *path, struct qs_error *err)
{
    struct stat before = {};
    g_autofree char *name = g_strdup(path);
    g_autofree char *absolute = g_canonicalize_filename(path, nullptr);

    stat(path, &before);
    g_autofree char *text = qs_text_file_read(path, err);
    if (!text || qs_policy_use_text(experiment, name, text, absolute, err) < 0)
        return -1;
    qs_experiment_protect(experiment, absolute);
    experiment->policies.loaded = true;
    experiment->policies.file = before;
    return 0;
}

const char *qs_policy_path(const struct qs_experiment *experiment)
{
    return qs_text_at(experiment->history.present->policy, "path");
}

int qs_policy_settle(struct qs_experiment *experiment, struct qs_error *err)
{
    g_autoptr(json_t) record = json_incref(experiment->history.present->policy);
    size_t number = qs_size_at(record, "waiting");

    if (!qs_flag_at(record, "waits"))
        return 0;
    if (number == 0 || number > experiment->policies.waiting->len)
        return qs_error_set(err,
                            "%s was saved before the statistics that it needs; load it again, "
                            "since the Lua in a snapshot is never run",
                            qs_text_at(record, "name"));
    if (qs_data_calibrate(experiment, err) < 0)
        return -1;
    return ask(experiment, experiment->policies.waiting->pdata[number - 1],
               qs_text_at(record, "path"), err);
}
